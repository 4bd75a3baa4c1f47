"""The destination: `python -m bench.sink PORT MANNER`. It answers and notes what came.

`GET /counts` and `GET /arrivals` report. It shares the machine with what is measured, so it
reads only the three headers it needs.
"""

import asyncio
import json
import re
import sys
import time

import uvloop

_LENGTH = re.compile(rb"\ncontent-length: *(\d+)")
_KEY = re.compile(rb"\nidempotency-key: *([^\r]+)")
_EVENT = re.compile(rb"\nx-github-delivery: *([^\r]+)")
_OK = b"HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n"
_FAILED = b"HTTP/1.1 500 No\r\nContent-Length: 0\r\n\r\n"
_SLOW = 0.2


class Ledger:
    def __init__(self) -> None:
        self.keys: set[bytes] = set()
        self.arrivals: dict[bytes, float] = {}
        self.requests = 0
        self.last = 0.0

    def note(self, head: bytes) -> None:
        self.requests += 1
        if (key := _KEY.search(head)) and key[1] not in self.keys:
            self.keys.add(key[1])
            self.last = time.time()
            if event := _EVENT.search(head):
                self.arrivals[event[1]] = self.last

    def report(self, head: bytes) -> bytes:
        report: object = {"distinct": len(self.keys), "requests": self.requests, "last": self.last}
        if head.startswith(b"get /arrivals"):
            report = {event.decode(): at for event, at in self.arrivals.items()}
        body = json.dumps(report).encode()
        return b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n%b" % (len(body), body)


class Connection(asyncio.Protocol):
    def __init__(self, ledger: Ledger, manner: str) -> None:
        self._ledger, self._manner = ledger, manner
        self._partial = self._head = b""
        self._unread = 0

    def connection_made(self, transport: asyncio.Transport) -> None:
        self._write = transport.write

    def data_received(self, data: bytes) -> None:
        # No client pipelines, so whatever follows a head is its body.
        if not self._head:
            data = self._partial + data
            if (end := data.find(b"\r\n\r\n")) < 0:
                self._partial = data
                return
            self._partial, self._head = b"", data[:end].lower()
            length = _LENGTH.search(self._head)
            self._unread = end + 4 + (int(length[1]) if length else 0)
        self._unread -= len(data)
        if self._unread > 0:
            return
        head, self._head = self._head, b""
        if head.startswith(b"get "):
            self._write(self._ledger.report(head))
            return
        if head.startswith(b"post /hang"):
            return
        if self._manner == "grudging" and b"\ninbox-attempt: 1\r" in head:
            self._write(_FAILED)
            return
        self._ledger.note(head)
        if self._manner == "slow":
            asyncio.get_running_loop().call_later(_SLOW, self._write, _OK)
        else:
            self._write(_OK)


async def main(port: int, manner: str) -> None:
    ledger = Ledger()
    server = await asyncio.get_running_loop().create_server(
        lambda: Connection(ledger, manner), "127.0.0.1", port, backlog=4096
    )
    await server.serve_forever()


if __name__ == "__main__":
    uvloop.run(main(int(sys.argv[1]), sys.argv[2]))
