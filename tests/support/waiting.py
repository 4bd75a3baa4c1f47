import asyncio
import inspect
import time


async def eventually(check, within=30):
    """Return `check()`, which may be a coroutine, once it is truthy."""
    deadline = time.monotonic() + within
    while True:
        value = check()
        if inspect.isawaitable(value):
            value = await value
        if value:
            return value
        assert time.monotonic() < deadline, f"still {value!r} after {within} s"
        await asyncio.sleep(0.02)
