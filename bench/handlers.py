"""Handlers that do as little as each feature allows."""

from typing import Any

import inbox


async def nothing(effect: inbox.Effect) -> None:
    pass


def in_a_thread(effect: inbox.Effect) -> None:
    pass


async def step(effect: inbox.Effect) -> None:
    async def work(key: str) -> str:
        return key

    await effect.step("work", work)


async def transaction(effect: inbox.Effect) -> None:
    async def work(connection: Any) -> int:
        return await connection.fetchval("SELECT 1")

    await effect.transaction("work", work)
