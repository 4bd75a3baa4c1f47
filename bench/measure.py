"""One run of one contender. A run whose counts do not add up gives an error, never a figure."""

import asyncio
import json
import math
import re
import socket
import statistics
import subprocess
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from functools import cached_property
from http.client import HTTPConnection
from pathlib import Path
from typing import Any

from bench import BenchError
from bench.contenders import Contender
from bench.load import flood, paced
from bench.requests import Requests
from bench.rig import Rig, Stage, execute, fetch_value
from bench.scenarios import Scenario
from gateway.cli.embedded import binaries
from gateway.cli.embedded.process import wait_for

Figures = dict[str, float]

RATE = "events/s"
_STALL_SECONDS = 60
_STORED = "SELECT count(*) FROM inbox.webhook_inbox"
_WAL = "SELECT (pg_current_wal_insert_lsn() - '0/0')::bigint"
_DISK = "SELECT pg_database_size(current_database())"
_BASELINE_SQL = Path(__file__).with_name("baselines")


@dataclass
class Trial:
    rig: Rig
    scenario: Scenario
    seconds: float
    connections: int

    @cached_property
    def _requests(self) -> Requests:
        return Requests(self.scenario)

    @cached_property
    def _stock(self) -> Path:
        path = self.rig.folder / f"stock-{id(self)}"
        self._requests.write_stock(path, math.ceil(self.seconds * self.scenario.most_per_second))
        return path

    @contextmanager
    def _running(self, contender: Contender, *, working: bool) -> Iterator["Run"]:
        with self.rig.stage(self.scenario.sink_delay) as stage:
            contender.start(stage, self.scenario, working=working)
            wait_for(lambda: stage.processes.check() or _listening(stage.port), 120)
            stage.processes.settle()
            # One event shows that the whole path works before the clock starts.
            asyncio.run(paced(stage.port, self._requests, count=1, rate=1000, seed=0))
            effects = self.scenario.fan_out if working else 0
            _await_deliveries(stage, effects)
            execute(stage.direct_url, "CHECKPOINT")
            yield Run(stage, effects, stores=contender.stores)

    def throughput(self, contender: Contender, *, working: bool) -> Figures:
        """With workers, the clock runs until the last delivery."""
        stock = self._stock
        with self._running(contender, working=working) as run:
            load = flood(run.stage.port, stock, self.seconds, self.connections)
            events = math.ceil(load.answered / self.scenario.copies)
            ended = max(load.ended, run.await_deliveries(events))
            costs = run.costs(events) | {"wrk CPU µs": load.cpu / events * 1e6}
            run.check_stored(events)
        return {RATE: events / (ended - load.started), "events": events} | costs

    def latency(self, contender: Contender, rate: int) -> Figures:
        """Both times run from when the request was due, so a stall cannot hide."""
        warm_up = rate
        count = warm_up + max(2, round(rate * self.seconds))
        with self._running(contender, working=True) as run:
            timings = asyncio.run(paced(run.stage.port, self._requests, count, rate, seed=1))
            run.await_deliveries(count)
            run.check_stored(count)
            arrivals = _ask_sink(run.stage, "/arrivals")
        timings = timings[warm_up:]
        return _percentiles("ack", [t.acknowledged - t.due for t in timings]) | _percentiles(
            "delivery", [arrivals[t.event_id] - t.due for t in timings]
        )

    def idle(self, contender: Contender) -> Figures:
        with self._running(contender, working=True) as run:
            time.sleep(self.seconds)
            shares = {group: cpu / self.seconds * 100 for group, cpu in run.cpu().items()}
            processes = [*run.stage.processes.members("serve")]
            processes += run.stage.processes.members("work")
            return {
                "serve + work % of a core": shares["serve"] + shares["work"],
                "postgres % of a core": shares["postgres"],
                "valkey % of a core": shares["valkey"],
                "serve + work RSS MB": sum(p.memory_info().rss for p in processes) / 1e6,
            }

    def pgbench(self) -> Figures:
        """What any gateway that commits once for each request could reach, at best."""
        stems = self._requests.stems
        mean = statistics.mean(map(len, stems))
        body = min(stems, key=lambda stem: abs(len(stem) - mean)).decode()
        with self.rig.stage() as stage:
            execute(stage.direct_url, (_BASELINE_SQL / "schema.sql").read_text())
            stage.processes.settle()
            execute(stage.direct_url, "CHECKPOINT")
            run = Run(stage, effects=0, stores=True)
            options = [f"-c{self.connections}", f"-T{math.ceil(self.seconds)}", f"-Dbody={body}"]
            script = f"-f{_BASELINE_SQL / 'pgbench.sql'}"
            result = subprocess.run(
                [binaries() / "pgbench", "-n", "-Mprepared", *options, script, stage.database_url],
                capture_output=True,
                text=True,
            )
            found = re.search(r"processed: (\d+).*tps = ([\d.]+)", result.stdout, re.DOTALL)
            if result.returncode or not found:
                raise BenchError(f"pgbench failed: {result.stderr}")
            events = int(found[1])
            run.check_stored(events)
            return {RATE: float(found[2]), "events": events} | run.costs(events)


class Run:
    """The counters since the clock started."""

    def __init__(self, stage: Stage, effects: int, *, stores: bool) -> None:
        self.stage, self._effects, self._stores = stage, effects, stores
        self._before = {
            query: fetch_value(stage.direct_url, query) for query in (_STORED, _WAL, _DISK)
        }
        self._cpu = stage.processes.cpu()

    def _growth(self, query: str) -> int:
        return fetch_value(self.stage.direct_url, query) - self._before[query]

    def cpu(self) -> Figures:
        return {group: now - self._cpu[group] for group, now in self.stage.processes.cpu().items()}

    def costs(self, events: int) -> Figures:
        return {f"{group} CPU µs": cpu / events * 1e6 for group, cpu in self.cpu().items()} | {
            "WAL bytes": self._growth(_WAL) / events,
            "disk bytes": self._growth(_DISK) / events,
        }

    def await_deliveries(self, events: int) -> float:
        """Gives the time of the last one."""
        return _await_deliveries(self.stage, (events + 1) * self._effects)

    def check_stored(self, events: int) -> None:
        if self._stores and (stored := self._growth(_STORED)) != events:
            raise BenchError(f"{events} events were acknowledged, but {stored} are stored")


def _await_deliveries(stage: Stage, owed: int) -> float:
    began = time.time()
    while (counts := _ask_sink(stage, "/counts"))["distinct"] < owed:
        stage.processes.check()
        if time.time() - max(began, counts["last"]) > _STALL_SECONDS:
            break
        time.sleep(0.1)
    if counts["distinct"] != owed:
        raise BenchError(f"{owed} deliveries were owed, but {counts['distinct']} keys arrived")
    return counts["last"]


def _ask_sink(stage: Stage, path: str) -> Any:
    with closing(HTTPConnection(stage.sink_url.removeprefix("http://"), timeout=60)) as connection:
        connection.request("GET", path)
        return json.load(connection.getresponse())


def _listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def _percentiles(name: str, seconds: list[float]) -> Figures:
    cuts = statistics.quantiles(seconds, n=100, method="inclusive")
    return {f"{name} p50 ms": cuts[49] * 1000, f"{name} p99 ms": cuts[98] * 1000}
