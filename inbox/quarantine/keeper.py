"""Keeping rejected requests, off the acknowledgement path and within a budget."""

import asyncio
import uuid
from collections import Counter
from time import monotonic
from typing import Any

import msgspec

from inbox.arrival import storable_time
from inbox.catalog import SourceEntry
from inbox.live import LiveCatalog
from inbox.log import log
from inbox.request import Request
from inbox.schemes.base import Rejected
from inbox.store.arrays import columns
from inbox.store.database import Database
from inbox.store.payloads import pack
from inbox.store.statements import statements

_SQL = statements("quarantine")
_MAX_UNWRITTEN = 48 * 1024 * 1024
_MAX_BATCH = 4 * 1024 * 1024


class _Rejection(msgspec.Struct):
    source: SourceEntry
    path: str
    request: Request
    verdict: Rejected
    client: str | None
    judged_at: float
    arrived: float
    memory: int
    minted_id: uuid.UUID


class Keeper:
    def __init__(self, database: Database, live: LiveCatalog) -> None:
        self._database = database
        self._live = live
        self._unwritten: list[_Rejection] = []
        self._writing = False
        # Junk and authentic-but-stale requests each have their own allowances.
        self._memory = {False: 0, True: 0}
        self._tokens: dict[tuple[str, bool], tuple[float, float]] = {}
        self._counts: Counter[tuple[str, str]] = Counter()
        self._skews: dict[str, float] = {}

    @property
    def unwritten(self) -> bool:
        return bool(self._writing or self._counts or self._unwritten)

    def offer(
        self,
        source: SourceEntry,
        path: str,
        request: Request,
        verdict: Rejected,
        client: str | None,
        now: float,
    ) -> bool:
        """Count a rejection, and say whether there was room to keep it."""
        authentic = verdict.authentic is not None
        self._counts[source.stored, "rejected"] += 1
        if authentic and (signed_at := storable_time(verdict.signed_at)):
            self._skews[source.stored] = now - signed_at

        limits, arrived = self._live.current.config.quarantine, monotonic()
        tokens, then = self._tokens.get((source.stored, authentic), (limits.burst, arrived))
        tokens = min(limits.burst, tokens + (arrived - then) * limits.rate)
        keep = tokens >= 1 and self._memory[authentic] < _MAX_UNWRITTEN
        self._tokens[source.stored, authentic] = (tokens - keep, arrived)
        if not keep:
            self._counts[source.stored, "dropped"] += 1
            return False
        memory = len(request.body) + len(request.query)
        memory += sum(len(name) + len(value) + 128 for name, value in request.headers)
        self._memory[authentic] += memory
        self._unwritten.append(
            _Rejection(source, path, request, verdict, client, now, arrived, memory, uuid.uuid4())
        )
        return True

    async def flush(self) -> bool:
        """Write one batch. What fails stays for the next call."""
        if not self.unwritten:
            return False
        self._writing = True
        batch, room = [], _MAX_BATCH
        for rejection in self._unwritten:
            batch.append(rejection)
            if (room := room - rejection.memory) <= 0:
                break
        counts, skews = self._counts.copy(), self._skews.copy()
        rows = await asyncio.to_thread(lambda: [_row(rejection) for rejection in batch])
        tallies = [
            (source, outcome, count, skews.get(source) if outcome == "rejected" else None)
            for (source, outcome), count in counts.items()
        ]
        await self._database.fetch(_SQL["keep"], *columns(rows, 11), *columns(tallies, 4))

        del self._unwritten[: len(batch)]
        for rejection in batch:
            self._memory[rejection.verdict.authentic is not None] -= rejection.memory
        self._counts -= counts
        self._skews = {name: s for name, s in self._skews.items() if skews.get(name) != s}

        budget = self._live.current.config.quarantine.max_bytes
        while evicted := await self._database.fetchval(_SQL["evict"], budget):
            log.warning("quarantine_full", evicted=evicted)
        self._writing = False
        return room <= 0


def _row(rejection: _Rejection) -> tuple[Any, ...]:
    source, original, verdict = rejection.source, rejection.request, rejection.verdict
    request = source.scheme.conceal(original)
    # A credential stays only where the scheme has put a salted hash in its place.
    hashed = {name for name, _ in set(request.headers).difference(original.headers)}
    return (
        monotonic() - rejection.arrived,
        rejection.judged_at,
        storable_time(verdict.signed_at),
        rejection.minted_id,
        len(request.body),
        verdict.authentic is not None,
        source.stored,
        verdict.reason,
        rejection.client,
        *pack(request, rejection.path, source.credential_headers - hashed),
    )
