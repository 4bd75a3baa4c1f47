"""A keep-alive HTTP/1.1 connection that sends bytes as given and reads little of the reply.

General clients normalise queries and headers, inflate replies, and cost several times as much per
request. The parsing is llhttp's.
"""

import asyncio
from typing import Any

import httptools

from worker.targets import REPLY_BYTES

_MAX_READ = 64 * 1024
_BODY_PATIENCE = 1.0


class ClosedError(ConnectionError):
    """The destination closed the connection without a word."""


class Connection(asyncio.Protocol):
    def __init__(self) -> None:
        self.status = 0
        self.retry_after: bytes | None = None
        self.reply = b""
        self.reusable = True
        self.idle_since = 0.0
        self._loop = asyncio.get_running_loop()
        self._parser: httptools.HttpResponseParser | None = httptools.HttpResponseParser(self)
        self._answered: asyncio.Future[None] | None = None
        self._cutoff: asyncio.TimerHandle | None = None
        self._read = 0

    def send(self, head: bytes, body: bytes) -> "asyncio.Future[None]":
        """Done once the reply has ended or been cut off."""
        self.status = self._read = 0
        self.retry_after = None
        self.reply = b""
        self._answered = self._loop.create_future()
        if self._parser:
            self._transport.writelines((head, body))
        else:
            self._answered.set_exception(ClosedError("the connection closed before any reply"))
        return self._answered

    def close(self, error: Exception | None = None) -> None:
        self.reusable = False
        self._parser = None
        self._transport.abort()
        self._finish(None if self.status else error)

    def _finish(self, error: Exception | None = None) -> None:
        answered, self._answered = self._answered, None
        if self._cutoff:
            self._cutoff.cancel()
            self._cutoff = None
        if answered and not answered.done():
            if error:
                answered.set_exception(error)
            else:
                answered.set_result(None)

    def connection_made(self, transport: Any) -> None:
        self._transport: asyncio.Transport = transport

    def connection_lost(self, exc: Exception | None) -> None:
        if self._read:
            self.close(ConnectionError("the connection closed in the middle of the reply"))
        else:
            self.close(ClosedError(str(exc or "the connection closed before any reply")))

    def data_received(self, data: bytes) -> None:
        if not self._answered or not self._parser:
            # Taken for the next request's reply, it could pass for that event's success.
            self.close()
            return
        self._read += len(data)
        try:
            self._parser.feed_data(data)
        except (httptools.HttpParserError, httptools.HttpParserUpgrade):
            self.close(ConnectionError("the reply is not HTTP/1; is the URL's scheme right?"))
        if self._answered:
            if self._read > _MAX_READ:
                self.close(ConnectionError("the reply's headers are over 64 KiB"))
            elif self.status and not self._cutoff:
                self._cutoff = self._loop.call_later(_BODY_PATIENCE, self.close)

    def on_message_begin(self) -> None:
        if not self._answered:
            raise ConnectionError

    def on_header(self, name: bytes, value: bytes) -> None:
        if len(name) == 11 and name.lower() == b"retry-after":
            self.retry_after = value

    def on_headers_complete(self) -> None:
        if self._parser and (status := self._parser.get_status_code()) >= 200:
            self.status = status

    def on_body(self, chunk: bytes) -> None:
        self.reply += chunk[: REPLY_BYTES - len(self.reply)]

    def on_message_complete(self) -> None:
        if self._parser and self.status:
            # An early reply can leave part of the request unsent.
            self.reusable = (
                self._parser.should_keep_alive() and not self._transport.get_write_buffer_size()
            )
            self._finish()
