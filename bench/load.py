"""Sending requests: as fast as they are answered (wrk), or on a schedule (open loop)."""

import asyncio
import gc
import json
import random
import shutil
import subprocess
import time
from pathlib import Path
from typing import NamedTuple

from bench import BenchError
from bench.requests import Request, Requests


class Flood(NamedTuple):
    sent: int
    answered: int
    refused: int
    broken: int
    started: float
    ended: float
    cpu: float


def flood(
    port: int, stock: Path, seconds: float, connections: int, *, refused: bool = False
) -> Flood:
    if not shutil.which("wrk"):
        raise BenchError("install wrk, such as with `apt-get install wrk`")
    script = Path(__file__).with_name("load.lua")
    options = ["-t1", f"-c{connections}", f"-d{int(seconds) + 60}s", "--timeout=60s"]
    arguments = [str(stock), str(seconds), str(connections)]
    result = subprocess.run(
        ["wrk", *options, f"-s{script}", f"http://127.0.0.1:{port}", "--", *arguments],
        capture_output=True,
        text=True,
    )
    if result.returncode:
        raise BenchError(f"wrk failed: {result.stderr}{result.stdout}")
    outcome = Flood(**json.loads(result.stdout.splitlines()[-1]))
    if (
        outcome.refused != outcome.sent * refused
        or outcome.broken
        or outcome.answered != outcome.sent
    ):
        raise BenchError(
            f"not every request was {'refused' if refused else 'acknowledged'}: {outcome}"
        )
    return outcome


class Timing(NamedTuple):
    event_id: str
    due: float
    acknowledged: float


async def paced(port: int, requests: Requests, count: int, rate: float, seed: int) -> list[Timing]:
    """Poisson arrivals. None waits for another, and each is timed from when it was due."""
    idle: list[tuple[asyncio.StreamReader, asyncio.StreamWriter]] = []

    async def send(request: Request, due: float) -> Timing:
        reader, writer = idle.pop() if idle else await asyncio.open_connection("127.0.0.1", port)
        writer.write(requests.wire(request))
        answer = await asyncio.wait_for(reader.readuntil(b"\r\n\r\n"), 60)
        idle.append((reader, writer))
        if not answer.startswith(b"HTTP/1.1 200"):
            raise BenchError(f"a request was refused: {answer!r}")
        return Timing(request.event_id, due, time.time())

    chance, stream = random.Random(seed), requests.stream(seed)
    due = time.time()
    sends = []
    # A collection here stalls the sender for up to 100 ms, which would be charged to the server.
    gc.disable()
    try:
        for _ in range(count):
            request = next(stream)
            due += chance.expovariate(rate)
            await asyncio.sleep(due - time.time())
            sends.append(asyncio.create_task(send(request, min(due, time.time()))))
        return [await sent for sent in sends]
    finally:
        gc.enable()
        for _, writer in idle:
            writer.close()
