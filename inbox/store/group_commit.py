"""Whatever is submitted while one commit is in flight shares the next."""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable
from typing import Generic, TypeVar

from inbox.errors import InboxError, UnavailableError

Item = TypeVar("Item")
Result = TypeVar("Result")

# Below this, a commit's fixed cost outweighs that of its rows.
_NEVER_SPLIT = 16
_MAX_ITEMS = 1000
_MAX_BYTES = 4 * 1024 * 1024


class GroupCommit(Generic[Item, Result]):
    """There is no timer, so a lone item waits for nobody, and no caller can cancel a batch."""

    def __init__(
        self, commit: Callable[[list[Item]], Awaitable[list[Result]]], deadline: float
    ) -> None:
        self._commit = commit
        self._deadline = deadline
        self._waiting: deque[tuple[Item, asyncio.Future[Result], int, float]] = deque()
        self._batch: list[tuple[Item, asyncio.Future[Result], int, float]] = []
        self._loop = asyncio.get_running_loop()
        self._task: asyncio.Task[None] | None = None
        self._watchdog: asyncio.TimerHandle | None = None

    def submit(self, item: Item, size: int) -> "asyncio.Future[Result]":
        """Fails with `UnavailableError` at the deadline, though the commit may yet succeed."""
        future = self._loop.create_future()
        self._waiting.append((item, future, size, self._loop.time() + self._deadline))
        if not self._task:
            self._task = self._loop.create_task(self._run())
        if not self._watchdog:
            self._watchdog = self._loop.call_later(0.05, self._fail_overdue)
        return future

    async def _run(self) -> None:
        last = 0
        try:
            while waiting := self._waiting:
                # If large and small batches alternated, we and Postgres would take turns to idle.
                most = min(max((last + len(waiting) + 1) // 2, _NEVER_SPLIT), _MAX_ITEMS)
                room = _MAX_BYTES
                while waiting and room > 0 and len(self._batch) < most:
                    self._batch.append(entry := waiting.popleft())
                    room -= entry[2]
                await self._settle(self._batch)
                last, self._batch = len(self._batch), []
                # Those who have waited get their answers before the next batch takes a processor.
                await asyncio.sleep(0)
        finally:
            self._task = None

    async def _settle(self, batch: list[tuple[Item, "asyncio.Future[Result]", int, float]]) -> None:
        try:
            results = await self._commit([entry[0] for entry in batch])
        except Exception as error:
            if len(batch) > 1 and not isinstance(error, InboxError):
                # One bad item must not fail the others.
                await self._settle(batch[: len(batch) // 2])
                await self._settle(batch[len(batch) // 2 :])
                return
            for _, future, _, _ in batch:
                if not future.done():
                    future.set_exception(error)
        else:
            for (_, future, _, _), result in zip(batch, results, strict=True):
                if not future.done():
                    future.set_result(result)

    def _fail_overdue(self) -> None:
        now = self._loop.time()
        overdue = [entry for entry in self._batch if entry[3] <= now]
        while self._waiting and self._waiting[0][3] <= now:
            overdue.append(self._waiting.popleft())
        for _, future, _, _ in overdue:
            if not future.done():
                future.set_exception(UnavailableError("the commit did not finish in time"))
        self._watchdog = self._loop.call_later(0.05, self._fail_overdue) if self._task else None
