"""What the baselines share: verifying, storing, forwarding and a log line for each."""

import hmac
import socket
import sys
import time
from collections.abc import Awaitable, Callable, Coroutine
from pathlib import Path
from typing import Any

import aiohttp
import asyncpg
import msgspec
import structlog
import uvicorn
import uvloop
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from bench.requests import PATH, SECRET

CONCURRENCY = 64

_INSERT = """
INSERT INTO inbox.webhook_inbox (source, event_id, event_type, headers, body)
VALUES ('github', $1, $2, $3, $4) ON CONFLICT (source, event_id) DO NOTHING RETURNING id
"""
_READ = "SELECT headers, body FROM inbox.webhook_inbox WHERE id = $1"
_FINISH = "UPDATE inbox.webhook_inbox SET processing_status = 'succeeded' WHERE id = $1"

structlog.configure(
    processors=[
        structlog.processors.TimeStamper(),
        structlog.processors.JSONRenderer(lambda line, **_: msgspec.json.encode(line)),
    ],
    logger_factory=structlog.BytesLoggerFactory(),
    cache_logger_on_first_use=True,
)
log = structlog.get_logger()


class Tuning(msgspec.Struct, frozen=True):
    servers: int = 1
    workers: int = 1
    pool: int = 16
    body_in_job: bool = True
    """Saves the worker a query, at the price of a larger job."""
    in_flight: int = CONCURRENCY
    """Deliveries at once in each worker."""
    notify: bool = True
    """pgqueuer's trigger wakes workers at once, but makes commits queue for one lock."""


class Setup(msgspec.Struct):
    database_url: str
    redis_url: str
    port: int
    sink_url: str
    tuning: Tuning


class Job(msgspec.Struct, array_like=True):
    row: int
    headers: dict[str, str] | None = None
    body: bytes | None = None


Store = Callable[[dict[str, str], bytes], Awaitable[None]]
Role = Callable[[Setup], Coroutine[Any, Any, None]]


async def open_pool(setup: Setup) -> asyncpg.Pool:
    async def no_reset(_: object) -> None:
        pass

    size = setup.tuning.pool
    return await asyncpg.create_pool(
        setup.database_url, min_size=size, max_size=size, reset=no_reset
    )


async def create_tables(setup: Setup) -> None:
    connection = await asyncpg.connect(setup.database_url)
    await connection.execute(Path(__file__).with_name("schema.sql").read_text())
    await connection.close()


async def insert(
    database: asyncpg.Pool | asyncpg.Connection, setup: Setup, headers: dict[str, str], body: bytes
) -> bytes | None:
    """Gives the job to queue, or None for a duplicate."""
    as_json = msgspec.json.encode(headers).decode()
    row = await database.fetchval(
        _INSERT, headers["x-github-delivery"], headers["x-github-event"], as_json, body
    )
    if row is None:
        return None
    return msgspec.msgpack.encode(Job(row, headers, body) if setup.tuning.body_in_job else Job(row))


async def listen(setup: Setup, store: Store | None) -> None:
    key = SECRET.encode()

    async def receive(request: Request) -> Response:
        started = time.perf_counter()
        body, headers = await request.body(), dict(request.headers.items())
        expected = "sha256=" + hmac.digest(key, body, "sha256").hex()
        if not hmac.compare_digest(expected, headers.get("x-hub-signature-256", "")):
            return Response(status_code=401)
        if store:
            await store(headers, body)
        log.info("request", id=headers["x-github-delivery"], seconds=time.perf_counter() - started)
        return Response()

    config = uvicorn.Config(
        Starlette(routes=[Route(PATH, receive, methods=["POST"])]),
        http="httptools",
        lifespan="off",
        access_log=False,
        proxy_headers=False,
        server_header=False,
        timeout_keep_alive=75,
    )
    # A socket for each process spreads connections more evenly than uvicorn's workers do.
    listener = socket.create_server(("127.0.0.1", setup.port), reuse_port=True)
    await uvicorn.Server(config).serve([listener])


async def forwarder(setup: Setup) -> Callable[[bytes], Awaitable[None]]:
    pool = await open_pool(setup)
    session = aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(limit=0), cookie_jar=aiohttp.DummyCookieJar()
    )
    decode = msgspec.msgpack.Decoder(Job).decode

    async def forward(packed: bytes) -> None:
        started = time.perf_counter()
        job = decode(packed)
        headers, body = job.headers, job.body
        if headers is None:
            as_json, body = await pool.fetchrow(_READ, job.row)
            headers = msgspec.json.decode(as_json)
        del headers["host"]
        headers["idempotency-key"] = event_id = headers["x-github-delivery"]
        async with session.post(setup.sink_url, data=body, headers=headers) as response:
            response.raise_for_status()
        await pool.execute(_FINISH, job.row)
        log.info("attempt", id=event_id, seconds=time.perf_counter() - started)

    return forward


def run(**roles: Role) -> None:
    uvloop.run(roles[sys.argv[1]](msgspec.json.decode(sys.argv[2], type=Setup)))
