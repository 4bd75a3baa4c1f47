"""The faults. Each lasts for as long as its `with` block."""

import asyncio
import signal
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from dataclasses import dataclass
from random import Random

import psutil
import redis.asyncio

from inbox.loops import repeat, running
from inbox.store.effects import LEASE
from tests.faults.deployment import Deployment, Member
from tests.support.waiting import eventually


@dataclass
class Fault:
    name: str
    part: str
    """Faults of different parts can overlap."""
    during: Callable[[Deployment, Random], AbstractAsyncContextManager[None]]
    at_least: float


FAULTS: dict[str, Fault] = {}


def fault(part: str, at_least: float = 0):
    def register(function):
        name = function.__name__.replace("_", "-")
        FAULTS[name] = Fault(name, part, asynccontextmanager(function), at_least)

    return register


@asynccontextmanager
async def _killed(deployment: Deployment, member: Member):
    if member.status is not None:
        deployment.ledger.problem("a process ended by itself", member.name)
    member.kill()
    yield
    member.start()


@asynccontextmanager
async def _frozen(process: psutil.Process):
    process.send_signal(signal.SIGSTOP)
    yield
    process.send_signal(signal.SIGCONT)


async def _busy_worker(deployment: Deployment, random: Random) -> Member:
    worker = random.choice(deployment.workers)
    await deployment.destinations.catch_in_mid_attempt(worker.name, within=3)
    return worker


@fault("gateway")
async def gateway_killed(deployment, random):
    async with _killed(deployment, random.choice(deployment.gateways)):
        yield


@fault("gateway")
async def gateway_frozen(deployment, random):
    async with _frozen(random.choice(deployment.gateways).process):
        yield


@fault("clock")
async def clock_jumps(deployment, random):
    gateway = random.choice(deployment.gateways)
    gateway.set_clock(random.choice((-1, 1)) * random.choice((120, 3600, 400 * 86400)))
    yield
    gateway.set_clock(0)


@fault("worker")
async def worker_killed(deployment, random):
    async with _killed(deployment, await _busy_worker(deployment, random)):
        yield


@fault("worker", at_least=LEASE + 2)
async def worker_frozen(deployment, random):
    """For longer than its leases, so that it wakes with results that are no longer its to give."""
    async with _frozen((await _busy_worker(deployment, random)).process):
        yield


@fault("postgres")
async def postgres_crashed(deployment, random):
    await asyncio.to_thread(deployment.cluster.primary.kill)
    yield
    await deployment.cluster.revive()


@fault("postgres")
async def postgres_disk_full(deployment, random):
    with deployment.cluster.primary.log.open("rb") as log:
        log.seek(0, 2)

        async def noticed() -> bool:
            # A checkpoint may free some.
            await asyncio.to_thread(deployment.disk.fill)
            await asyncio.sleep(0.2)
            return b"No space left on device" in log.read()

        await eventually(noticed, 120)
    yield
    await asyncio.to_thread(deployment.disk.free)
    await deployment.cluster.revive()


@fault("postgres")
async def postgres_failed_over(deployment, random):
    """The primary's last second never reaches the standby, and then its host falls silent."""
    cluster = deployment.cluster
    cluster.replication.black_hole()
    await asyncio.sleep(1)
    cluster.link_of(cluster.primary).black_hole()
    await asyncio.to_thread(cluster.primary.kill)
    yield
    await cluster.promote()


@fault("network")
async def connections_cut(deployment, random):
    async def cut() -> None:
        for link in deployment.cluster.links:
            link.cut()

    async with running(repeat(cut, random.uniform(0.1, 0.7))):
        yield


@fault("network")
async def connections_black_holed(deployment, random):
    links = [link for link in deployment.cluster.links if not link.swallowing]
    for link in links:
        link.black_hole()
    yield
    for link in links:
        link.mend()


@fault("redis")
async def redis_flushed(deployment, random):
    async with (
        redis.asyncio.from_url(deployment.valkey.url) as client,
        running(repeat(lambda: client.flushall(), 0.1)),
    ):
        yield


@fault("redis")
async def redis_killed(deployment, random):
    await asyncio.to_thread(deployment.valkey.kill)
    yield
    await asyncio.to_thread(deployment.valkey.start)


@fault("redis")
async def redis_frozen(deployment, random):
    async with _frozen(psutil.Process(deployment.valkey.pid)):
        yield


@fault("destinations")
async def destinations_hang(deployment, random):
    deployment.destinations.behaviour = "hang"
    yield
    deployment.destinations.behaviour = 200


@fault("destinations")
async def destinations_reset(deployment, random):
    deployment.destinations.behaviour = "reset"
    yield
    deployment.destinations.behaviour = 200


@fault("destinations")
async def destinations_flap(deployment, random):
    destinations = deployment.destinations

    async def flip() -> None:
        well = destinations.behaviour == 200
        destinations.behaviour = random.choice((500, 503, "reset")) if well else 200

    async with running(repeat(flip, random.uniform(0.1, 0.5))):
        yield
    destinations.behaviour = 200
