"""One timer for all of a destination's attempts.

`asyncio.timeout` sets and cancels a timer each time, which is a tenth of what an attempt costs.
"""

import asyncio
from collections.abc import Awaitable
from time import monotonic
from typing import Any, TypeVar

T = TypeVar("T")


class Deadlines:
    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self._loop = asyncio.get_running_loop()
        # All get the same time, so the first in is the first due.
        self._due: dict[asyncio.Task[Any], float] = {}
        self._timer: asyncio.TimerHandle | None = None

    async def run(self, work: Awaitable[T]) -> T:
        """Raises `TimeoutError`."""
        task = asyncio.current_task(self._loop)
        assert task
        self._due[task] = monotonic() + self._seconds
        self._timer = self._timer or self._loop.call_later(self._seconds, self._expire)
        try:
            return await work
        except asyncio.CancelledError:
            if task not in self._due and task.cancelling() == 1:
                raise TimeoutError from None
            raise
        finally:
            if self._due.pop(task, None) is None:
                task.uncancel()

    def _expire(self) -> None:
        self._timer = None
        now = monotonic()
        for task, due in list(self._due.items()):
            if due > now:
                self._timer = self._loop.call_later(due - now, self._expire)
                return
            del self._due[task]
            task.cancel()
