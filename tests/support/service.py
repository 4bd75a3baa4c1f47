"""An internal service that records, byte for byte, what it is sent."""

import asyncio
import inspect
import time
from contextlib import suppress
from dataclasses import dataclass

from tests.support.waiting import eventually


@dataclass
class Seen:
    method: str
    target: str
    pairs: list
    body: bytes
    at: float

    @property
    def headers(self):
        return dict(self.pairs)

    @property
    def event_id(self):
        return self.headers["inbox-event-id"]

    @property
    def key(self):
        return self.headers["idempotency-key"]


class Service:
    """Set `answer` to a status, `(status, headers, body)`, raw bytes, or None to hang up; or to a
    function, sync or async, from the request to one of those."""

    def __init__(self):
        self.seen = []
        self.answer = 200
        self.in_flight = self.most_in_flight = self.port = 0
        self._tasks = set()

    async def start(self, ssl=None):
        self._server = await asyncio.start_server(
            self._serve, "127.0.0.1", self.port, ssl=ssl, limit=2**20, backlog=1024
        )
        self.port = self._server.sockets[0].getsockname()[1]
        self.url = f"{'https' if ssl else 'http'}://127.0.0.1:{self.port}"
        return self

    async def stop(self):
        self._server.close()
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    async def received(self, count, within=30):
        await eventually(lambda: len(self.seen) >= count, within)
        return self.seen

    @staticmethod
    async def hang(request):
        await asyncio.Event().wait()

    async def _serve(self, reader, writer):
        self._tasks.add(asyncio.current_task())
        with suppress(asyncio.IncompleteReadError, OSError, asyncio.CancelledError):
            while await self._serve_one(reader, writer):
                pass
        writer.close()
        self._tasks.discard(asyncio.current_task())

    async def _serve_one(self, reader, writer):
        first, *lines = (await reader.readuntil(b"\r\n\r\n"))[:-4].decode("latin-1").split("\r\n")
        pairs = [(n.lower(), v.strip()) for n, _, v in (line.partition(":") for line in lines)]
        body = await reader.readexactly(int(dict(pairs)["content-length"]))
        self.seen.append(request := Seen(*first.split()[:2], pairs, body, time.monotonic()))
        self.in_flight += 1
        self.most_in_flight = max(self.most_in_flight, self.in_flight)
        try:
            answer = self.answer(request) if callable(self.answer) else self.answer
            if inspect.isawaitable(answer):
                answer = await answer
        finally:
            self.in_flight -= 1
        if answer is None:
            return False
        if not isinstance(answer, bytes):
            status, headers, reply = (answer, {}, b"") if isinstance(answer, int) else answer
            fields = "".join(f"{name}: {value}\r\n" for name, value in headers.items())
            head = f"HTTP/1.1 {status} X\r\n{fields}content-length: {len(reply)}\r\n\r\n"
            answer = head.encode() + reply
        writer.write(answer)
        return True
