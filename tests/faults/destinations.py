"""The services behind `/all` and `/ordered`, which report to the ledger and can misbehave."""

import asyncio
import random
import socket
import struct
from contextlib import suppress

import httptools

from tests.faults.ledger import Ledger

_ANSWER = b"HTTP/1.1 %d X\r\ncontent-length: 0\r\n\r\n"


def reset(transport: asyncio.Transport) -> None:
    if not transport.is_closing():
        lingering = struct.pack("ii", 1, 0)
        transport.get_extra_info("socket").setsockopt(
            socket.SOL_SOCKET, socket.SO_LINGER, lingering
        )
        transport.abort()


class Destinations:
    def __init__(self, ledger: Ledger) -> None:
        self.ledger = ledger
        self.behaviour: int | str = 200
        """A status, `hang` or `reset`."""
        self.random = random.Random(0)
        self.watching: dict[str, asyncio.Event] = {}

    async def start(self) -> asyncio.Server:
        loop = asyncio.get_running_loop()
        server = await loop.create_server(lambda: _Connection(self), "127.0.0.1", 0, backlog=1024)
        self.url = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}"
        return server

    async def catch_in_mid_attempt(self, worker: str, within: float) -> None:
        self.watching[worker] = caught = asyncio.Event()
        with suppress(TimeoutError):
            await asyncio.wait_for(caught.wait(), within)


class _Connection(asyncio.Protocol):
    def __init__(self, destinations: Destinations) -> None:
        self._all = destinations
        self._parser = httptools.HttpRequestParser(self)

    def connection_made(self, transport: asyncio.Transport) -> None:
        self._transport = transport

    def data_received(self, data: bytes) -> None:
        try:
            self._parser.feed_data(data)
        except httptools.HttpParserError as error:
            self._all.ledger.problem("a malformed delivery", repr(error.__context__ or error))
            self._transport.abort()

    def on_message_begin(self) -> None:
        self._url = self._body = b""
        self._headers: dict[bytes, bytes] = {}

    def on_url(self, url: bytes) -> None:
        self._url += url

    def on_header(self, name: bytes, value: bytes) -> None:
        self._headers[name] = value

    def on_body(self, chunk: bytes) -> None:
        self._body += chunk

    def on_message_complete(self) -> None:
        ledger, behaviour, headers = self._all.ledger, self._all.behaviour, self._headers
        destination, number = self._url[1:].decode(), int(headers[b"inbox-event-id"])
        ledger.saw(destination, number, headers[b"idempotency-key"].decode(), self._body)
        if behaviour == "reset":
            reset(self._transport)
        elif behaviour == 200:
            worker, gateway = headers[b"x-worker"].decode(), headers[b"x-gateway"].decode()
            ledger.delivered(destination, number, int(headers[b"inbox-attempt"]), worker, gateway)
            caught = destination == "all" and self._all.watching.pop(worker, None)
            if caught:
                caught.set()
            if caught or self._all.random.random() < 0.005:
                asyncio.get_running_loop().call_later(0.25, self._answer, 200)
            else:
                self._answer(200)
        elif behaviour != "hang":
            self._answer(behaviour)

    def _answer(self, status: int) -> None:
        if not self._transport.is_closing():
            self._transport.write(_ANSWER % status)
