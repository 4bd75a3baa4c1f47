"""Gateways, workers, Postgres and Valkey on loopback, between the senders and the ledger."""

import asyncio
import json
import os
import sqlite3
import struct
import subprocess
import sys
from collections import Counter
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager, closing, suppress
from pathlib import Path

import psutil
import tomli_w

from gateway.cli.embedded import Valkey
from inbox.store.database import Database
from inbox.store.schema import migrate
from tests.faults import handler, mutants, traffic
from tests.faults.cluster import Cluster
from tests.faults.destinations import Destinations
from tests.faults.disk import Disk
from tests.faults.ledger import Ledger
from tests.faults.senders import Senders
from tests.support.site import free_port
from tests.support.waiting import eventually

PERSISTENT = "gateway-2"
_ROOT = Path(__file__).parents[2]


class Member:
    """One `serve` or `work`, with a folder of its own as if on a host of its own."""

    def __init__(self, folder: Path, command: str, config: dict, mutant: str | None) -> None:
        self.name = folder.name
        self.port = free_port()
        self.log = folder.with_suffix(".log")
        self._folder = folder
        self._command = command
        self._mutant = mutant or ""
        self._popen: subprocess.Popen | None = None
        folder.mkdir()
        listeners = {"listen": self.port, "admin_listen": free_port()}
        config = config | {key: f"127.0.0.1:{port}" for key, port in listeners.items()}
        (folder / "inbox.toml").write_text(tomli_w.dumps(config))
        (folder / "clock").write_bytes(bytes(8))

    @property
    def process(self) -> psutil.Process:
        return psutil.Process(self._popen.pid)

    @property
    def status(self) -> int | None:
        return self._popen.poll()

    def start(self) -> None:
        env = {k: v for k, v in os.environ.items() if not k.startswith("INBOX_")}
        env |= {"PYTHONPATH": str(_ROOT), "FAULTS_MUTANT": self._mutant, "WORKER": self.name}
        with self.log.open("ab") as log:
            self._log_start = log.tell()
            self._popen = subprocess.Popen(
                [sys.executable, "-P", "-m", "tests.faults.launch", self._command],
                cwd=self._folder,
                env=env,
                stdout=log,
                stderr=log,
            )

    async def started(self) -> None:
        word = b'"serving"' if self._command == "serve" else b'"working"'

        def has_said_so() -> bool:
            with self.log.open("rb") as log:
                log.seek(self._log_start)
                said = log.read(2**20)
            assert self.status is None, said.decode()
            return word in said

        await eventually(has_said_so, 90)

    def signal(self, number: int) -> None:
        self._popen.send_signal(number)

    def kill(self) -> None:
        if self._popen:
            self._popen.kill()
            self._popen.wait()

    async def stop(self) -> int:
        self._popen.terminate()
        return await asyncio.to_thread(self._popen.wait, 60)

    def set_clock(self, ahead: float) -> None:
        with (self._folder / "clock").open("r+b") as clock:
            clock.write(struct.pack("d", ahead))

    def spooled(self) -> int:
        with closing(sqlite3.connect(self._folder / ".inbox/spool/spool.sqlite3")) as spool:
            return spool.execute("SELECT count(*) FROM requests").fetchone()[0]

    def tracebacks(self) -> list[str]:
        with self.log.open("rb") as log:
            lines = [line for line in log if b"Traceback" in line]
        return [
            json.loads(line).get("exception", "")[-300:] if line[:1] == b"{" else line.decode()
            for line in lines
        ]


class Deployment:
    def __init__(self, folder: Path, mutant: str | None = None) -> None:
        self.ledger = Ledger()
        self.destinations = Destinations(self.ledger)
        self.disk = Disk(folder / "disk")
        self.cluster = Cluster(self.disk.folder, folder)
        self.valkey = Valkey(folder / "valkey")
        self._folder = folder
        self._mutant = mutant

    @asynccontextmanager
    async def running(
        self, *, gateways: int = 2, workers: int = 2, own_disk: bool = False, **settings: object
    ) -> AsyncIterator["Deployment"]:
        async with AsyncExitStack() as stack:
            self.disk.folder.mkdir()
            if own_disk:
                self.disk.mount()
                stack.callback(self.disk.unmount)
            await self.cluster.start(stack)
            stack.enter_context(self.valkey)
            stack.callback(self.valkey.kill)
            stack.callback((await self.destinations.start()).close)
            await self._prepare_database()

            config = self._config() | settings
            self.gateways = [self._member("gateway", n, "serve", config) for n in range(gateways)]
            self.workers = [self._member("worker", n, "work", config) for n in range(workers)]
            self.members = self.gateways + self.workers
            for member in self.members:
                stack.callback(member.kill)
                member.start()
            for member in self.members:
                await member.started()
            yield self

    @asynccontextmanager
    async def under_load(self, rate: float, *, history: bool = True, **options: float):
        """On leaving, it lets everything be delivered and audits the ledger."""
        ports = {gateway.name: gateway.port for gateway in self.gateways}
        senders = Senders(self.ledger, ports, rate, persistent=PERSISTENT, **options)
        async with asyncio.TaskGroup() as group:
            sending = group.create_task(senders.run())
            yield
            if not await _comes_true(senders.finish, 120):
                self.ledger.problem("senders were still being refused at the end", "")
            sending.cancel()
        async with self.cluster.connect() as database:
            await _comes_true(lambda: self._is_quiet(database), 90)
            await self.ledger.audit(database, history=history)
        self.check_processes()

    def check_processes(self) -> None:
        for member in self.members:
            if member.status is not None:
                self.ledger.problem("a process ended by itself", member.name)
            for traceback in member.tracebacks():
                self.ledger.problem("a traceback was logged", (member.name, traceback))

    async def resumes(self, within: float) -> list[str]:
        """Wait for a further delivery to each destination and by each worker, and for a further
        2xx from each gateway. Returns those still awaited."""
        return await self._await_growth(self.ledger.activity, None, within)

    async def catches_up(self, within: float) -> list[str]:
        """Likewise, for an event not yet sent to pass through each, behind all the backlog."""
        return await self._await_growth(self.ledger.newest, len(self.ledger), within)

    async def _await_growth(self, marks: Counter, past: int | None, within: float) -> list[str]:
        ledger = self.ledger
        names = ["all", "ordered", "books", *(member.name for member in self.members)]

        async def read_books() -> None:
            ledger.activity["books"], ledger.newest["books"] = await database.fetchrow(
                "SELECT coalesce(max(entry), 0), coalesce(max(number), 0) FROM books"
            )

        async def all_have_grown() -> bool:
            await read_books()
            names[:] = [name for name in names if marks[name] <= before[name]]
            return not names

        async with self.cluster.connect() as database:
            await read_books()
            before = {name: marks[name] if past is None else past for name in names}
            await _comes_true(all_have_grown, within)
        return names

    async def _is_quiet(self, database) -> bool:
        spooled = any(gateway.spooled() for gateway in self.gateways)
        owed = "SELECT EXISTS (SELECT FROM inbox.owed_effects WHERE status <> 'dead')"
        return not spooled and not await database.fetchval(owed)

    async def _prepare_database(self) -> None:
        async with Database(self.cluster.primary.url) as database:
            await migrate(database)
        async with self.cluster.connect() as connection:
            await connection.execute(handler.TABLE)
            if self._mutant == "no-fence":
                await connection.execute(mutants.NO_FENCE)
        self.cluster.synchronous = self._mutant != "async-standby"

    def _member(self, role: str, index: int, command: str, config: dict) -> Member:
        name = f"{role}-{index + 1}"
        spool = {"spool": {"persistent": name == PERSISTENT}}
        return Member(self._folder / name, command, config | spool, self._mutant)

    def _config(self) -> dict:
        # An attempt that hangs keeps its slot until `timeout`, and a retry waits for up to `max`.
        common = {
            "sources": ["orders", "github"],
            "timeout": "10s",
            "retry": {"first": "1s", "max": "5s"},
        }
        http, url = common | {"headers": {"x-worker": {"env": "WORKER"}}}, self.destinations.url
        return {
            "database_url": self.cluster.url,
            "redis_url": self.valkey.url,
            "sources": {
                "orders": {"provider": "core", "secret": traffic.SECRET},
                "github": {"provider": "github", "secret": traffic.SECRET},
            },
            "destinations": {
                "all": http | {"url": f"{url}/all"},
                "ordered": http
                | {"url": f"{url}/ordered", "events": "ordered", "order_by": "body.key"},
                "books": common | {"handler": "tests.faults.handler:book", "events": "books"},
            },
        }


async def _comes_true(check: Callable[[], object], within: float) -> bool:
    with suppress(AssertionError):
        return await eventually(check, within)
    return False
