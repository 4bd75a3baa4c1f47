"""A distant Postgres: `python -m bench.proxy SOCKET UPSTREAM DELAY` delays each round trip."""

import asyncio
import sys
from collections import deque

import uvloop


class Side(asyncio.Protocol):
    """Passes what it receives to its peer in order, and late. It holds up nothing else."""

    def __init__(self, delay: float) -> None:
        self._delay = delay
        self._waiting: deque[bytes] = deque()
        self.peer: asyncio.Transport

    def data_received(self, data: bytes) -> None:
        self._waiting.append(data)
        if self._delay:
            asyncio.get_running_loop().call_later(self._delay, self._pass_on)
        else:
            self._pass_on()

    def connection_lost(self, error: Exception | None) -> None:
        self.data_received(b"")

    def _pass_on(self) -> None:
        if not (data := self._waiting.popleft()):
            self.peer.close()
        elif not self.peer.is_closing():
            self.peer.write(data)


class ClientSide(Side):
    def __init__(self, upstream: str, delay: float) -> None:
        super().__init__(delay)
        self._upstream = upstream
        self._early: list[bytes] | None = []

    def connection_made(self, transport: asyncio.Transport) -> None:
        self._joining = asyncio.create_task(self._join(transport))

    def data_received(self, data: bytes) -> None:
        if self._early is None:
            super().data_received(data)
        else:
            self._early.append(data)

    async def _join(self, client: asyncio.Transport) -> None:
        server = Side(delay=0)
        server.peer = client
        loop = asyncio.get_running_loop()
        self.peer, _ = await loop.create_unix_connection(lambda: server, self._upstream)
        early, self._early = self._early or [], None
        for data in early:
            self.data_received(data)


async def main(path: str, upstream: str, delay: float) -> None:
    loop = asyncio.get_running_loop()
    server = await loop.create_unix_server(lambda: ClientSide(upstream, delay), path)
    await server.serve_forever()


if __name__ == "__main__":
    uvloop.run(main(sys.argv[1], sys.argv[2], float(sys.argv[3])))
