"""One INSERT, then one arq job, for each event."""

from typing import Any

from arq import ArqRedis, Worker, func

from bench.baselines.common import Setup, create_tables, forwarder, insert, listen, open_pool, run


async def serve(setup: Setup) -> None:
    pool, queue = await open_pool(setup), ArqRedis.from_url(setup.redis_url)

    async def store(headers: dict[str, str], body: bytes) -> None:
        if job := await insert(pool, setup, headers, body):
            await queue.enqueue_job("deliver", job)

    await listen(setup, store)


async def work(setup: Setup) -> None:
    forward = await forwarder(setup)

    async def deliver(_: dict[str, Any], job: bytes) -> None:
        await forward(job)

    await Worker(
        [func(deliver, name="deliver")],
        redis_pool=ArqRedis.from_url(setup.redis_url),
        max_jobs=setup.tuning.in_flight,
        poll_delay=0.01,
        keep_result=0,
        log_results=False,
        handle_signals=False,
    ).main()


if __name__ == "__main__":
    run(migrate=create_tables, serve=serve, work=work)
