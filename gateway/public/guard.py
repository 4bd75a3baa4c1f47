"""The limits that all of a process's public connections share."""

from collections.abc import Callable
from typing import Protocol

from inbox.catalog import RESERVED_PATHS
from inbox.live import LiveCatalog
from inbox.store.payloads import LARGE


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
        self._unfinished_small: dict[Client, None] = {}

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
            self._unfinished_small.pop(client, None)
            return self._large <= 3 * quarter + LARGE
        self._small += size
        # The longest-stalled give way, or slow senders could lock out the prompt ones.
        while self._small > max(quarter, LARGE):
            stalled = next((each for each in self._unfinished_small if each is not client), None)
            if not stalled:
                return False
            stalled.refuse(503, "overloaded")
        return True

    def stalls(self, client: Client) -> None:
        if client.held <= LARGE:
            self._unfinished_small[client] = None

    def take(self, client: Client) -> int:
        """The client has stopped reading its request. Returns the bytes to `release` later."""
        if self._unfinished_small:
            self._unfinished_small.pop(client, None)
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
