"""An inbox row and a pgqueuer job in one transaction, for each event."""

from dataclasses import replace
from datetime import timedelta

import asyncpg
from pgqueuer import AsyncpgDriver, Job, Queries, QueueManager

from bench.baselines.common import Setup, create_tables, forwarder, insert, listen, open_pool, run

_POLL = timedelta(milliseconds=10)


async def migrate(setup: Setup) -> None:
    await create_tables(setup)
    connection = await asyncpg.connect(setup.database_url)
    await Queries(AsyncpgDriver(connection)).install()
    await connection.execute("ALTER TABLE pgqueuer ALTER payload SET COMPRESSION lz4")
    if not setup.tuning.notify:
        await connection.execute("ALTER TABLE pgqueuer DISABLE TRIGGER USER")
    await connection.close()


async def serve(setup: Setup) -> None:
    pool = await open_pool(setup)
    # Its query builders read their settings when made, which is too slow to do for each request.
    shared = Queries(AsyncpgDriver(await asyncpg.connect(setup.database_url)))

    async def store(headers: dict[str, str], body: bytes) -> None:
        async with pool.acquire() as connection, connection.transaction():
            if job := await insert(connection, setup, headers, body):
                await replace(shared, driver=AsyncpgDriver(connection)).enqueue("deliver", job)

    await listen(setup, store)


async def work(setup: Setup) -> None:
    forward = await forwarder(setup)
    manager = QueueManager(Queries(AsyncpgDriver(await asyncpg.connect(setup.database_url))))
    manager.min_dequeue_poll_interval = _POLL

    @manager.entrypoint("deliver")
    async def deliver(job: Job) -> None:
        await forward(job.payload)

    in_flight = setup.tuning.in_flight
    await manager.run(
        dequeue_timeout=_POLL,
        batch_size=in_flight // 2,
        max_concurrent_tasks=in_flight,
    )


if __name__ == "__main__":
    run(migrate=migrate, serve=serve, work=work)
