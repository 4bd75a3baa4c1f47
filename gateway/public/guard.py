"""The limits that all of a process's public connections share."""

import asyncio
from collections import deque
from collections.abc import Callable
from itertools import chain
from operator import attrgetter
from typing import Protocol

from inbox.catalog import RESERVED_PATHS
from inbox.live import LiveCatalog
from inbox.store.payloads import LARGE

_BULK_READS_PER_TURN = 4
_TINY = 2048


class Client(Protocol):
    deadline: float
    held: int
    """Bytes of the request that it is reading."""

    def refuse(self, status: int, reason: str) -> None: ...
    def expire(self) -> None: ...


class Guard:
    """Memory is counted as it is received. Large requests get three quarters, small the rest."""

    def __init__(self, live: LiveCatalog, refused: Callable[[str, int, str], None]) -> None:
        self.live = live
        self.refused = refused
        self.clients: set[Client] = set()
        self._small = 0
        self._large = 0
        self._unfinished_large: dict[Client, None] = {}
        self._unfinished_small: dict[Client, None] = {}
        self._unfinished_tiny: dict[Client, None] = {}
        self._bulk_readers: deque[Callable[[], None]] = deque()

    def body_limit(self, path: str) -> int | None:
        if source := self.live.current.by_path.get(path):
            return source.max_body
        return LARGE if path in RESERVED_PATHS else None

    def grow(self, client: Client, size: int) -> bool:
        """Charge `size` more bytes to the client's request, and say whether they fit."""
        before = client.held
        client.held = after = before + size
        quarter = self.live.current.config.limits.body_memory // 4
        if after > LARGE:
            self.release(before)
            self._large += after
            self._forget(client)
            self._unfinished_large[client] = None
            # The least advanced give way, or in a crowd none would ever finish.
            while self._large > 3 * quarter + LARGE:
                least = min(self._unfinished_large, key=attrgetter("held"))
                if least is client:
                    return False
                least.refuse(503, "overloaded")
            return True
        self._small += size
        # The longest-stalled give way, or slow senders could lock out the prompt ones.
        while self._small > max(quarter, LARGE):
            unfinished = chain(self._unfinished_small, self._unfinished_tiny)
            stalled = next((each for each in unfinished if each is not client), None)
            if not stalled:
                return False
            stalled.refuse(503, "overloaded")
        return True

    def stalls(self, client: Client) -> None:
        """The tiny give way last: it frees next to nothing, and a prompt sender may be one."""
        if client.held <= _TINY:
            self._unfinished_tiny[client] = None
        elif client.held <= LARGE:
            self._unfinished_small[client] = None

    def _forget(self, client: Client) -> None:
        self._unfinished_large.pop(client, None)
        self._unfinished_small.pop(client, None)
        self._unfinished_tiny.pop(client, None)

    def wait_for_turn(self, resume: Callable[[], None]) -> None:
        """Uploads read a few at a time. All at once, one turn of the loop could take a second."""
        if not self._bulk_readers:
            asyncio.get_running_loop().call_soon(self._give_turns)
        self._bulk_readers.append(resume)

    def _give_turns(self) -> None:
        for _ in range(min(_BULK_READS_PER_TURN, len(self._bulk_readers))):
            self._bulk_readers.popleft()()
        if self._bulk_readers:
            asyncio.get_running_loop().call_soon(self._give_turns)

    def take(self, client: Client) -> int:
        """The client has stopped reading its request. Returns the bytes to `release` later."""
        if self._unfinished_large or self._unfinished_small or self._unfinished_tiny:
            self._forget(client)
        held, client.held = client.held, 0
        return held

    def release(self, held: int) -> None:
        if held > LARGE:
            self._large -= held
        else:
            self._small -= held

    def sweep(self, now: float) -> None:
        """One pass serves every deadline, which spares each request two timers."""
        for client in [client for client in self.clients if client.deadline <= now]:
            client.expire()
