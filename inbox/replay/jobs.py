"""Replays and discards as jobs: counted first, then applied in batches by whoever is running."""

from datetime import datetime
from time import monotonic
from typing import Any, Literal

import msgspec

from inbox.catalog import Catalog
from inbox.errors import NotFoundError
from inbox.replay.selection import Kind, Selection, next_batch
from inbox.store.arrays import columns
from inbox.store.audit import as_jsonb
from inbox.store.database import Database
from inbox.store.effects import stored_destinations
from inbox.store.statements import statements

_SQL = statements("jobs")
# Long enough that a small job is done by the time its caller hears of it.
_HEAD_START = 0.25


class LeftOut(msgspec.Struct):
    running: int = 0
    without_payload: int = 0


class Count(msgspec.Struct):
    id: str | None
    """The job's. None for a dry run."""
    matched: int
    destinations: dict[str, int]
    left_out: LeftOut


class Job(msgspec.Struct):
    id: str
    kind: Kind
    status: Literal["running", "finished", "cancelled"]
    matched: int
    done: int
    selection: Selection
    actor: str
    created_at: datetime
    finished_at: datetime | None


def _selection(row: Any) -> Selection:
    return msgspec.json.decode(row["selection"], type=Selection)


def _job(row: Any) -> Job:
    fields = {name: row[name] for name in Job.__struct_fields__}
    fields.update(id=str(row["id"]), selection=_selection(row))
    return Job(**fields)


class Jobs:
    def __init__(self, database: Database, catalog: Catalog) -> None:
        self._database = database
        self._catalog = catalog

    async def start(self, kind: Kind, asked: Selection, actor: str, dry_run: bool = False) -> Count:
        database, selection = self._database, asked.checked(kind, self._catalog)
        first_id, last_id = await database.fetchrow(
            _SQL["bounds"], selection.source, selection.event_id, selection.since, selection.until
        )
        targets = [selection.destination or ""]
        if not selection.destination:
            known = await stored_destinations(database)
            rows = await database.fetch(_SQL["worth_a_look"], known, selection.status)
            targets = [name for (name,) in rows]

        matched, left_out = dict.fromkeys(targets, 0), LeftOut()
        for target in targets:
            after: int | None = first_id
            while after is not None:
                batch = await next_batch(
                    database, self._catalog, kind, selection, target, after, last_id
                )
                matched[target] += len(batch.events) + len(batch.unwanted)
                left_out.running += batch.running
                left_out.without_payload += batch.without_payload
                after = batch.reached
        targets = [target for target in targets if matched[target]]
        by_name = {self._catalog.destination_name(target): matched[target] for target in targets}
        count = Count(None, sum(matched.values()), by_name, left_out)
        if dry_run:
            return count

        stored = as_jsonb(msgspec.structs.asdict(selection))
        row = await database.fetchrow(
            _SQL["create"], kind, actor, stored, count.matched, targets, first_id, last_id
        )
        count.id = str(row["id"])
        deadline = monotonic() + _HEAD_START
        while row["status"] == "running" and monotonic() < deadline:
            row = await self._advance(row)
        return count

    async def advance_all(self) -> list[str]:
        """One batch of each running job. Returns the destinations touched."""
        touched = []
        for row in await self._database.fetch(_SQL["running"]):
            target = row["destinations"][0]
            # A backfill is left to a worker whose config has the destination's filters.
            if _selection(row).status != "missing" or target in self._catalog.stored_destinations:
                await self._advance(row)
                touched.append(target)
        return touched

    async def get(self, job_id: int) -> Job:
        if not (row := await self._database.fetchrow(_SQL["one"], job_id)):
            raise NotFoundError(f"there is no job {job_id}")
        return _job(row)

    async def page(self, kind: Kind | None, before: int, limit: int) -> list[Job]:
        return [_job(row) for row in await self._database.fetch(_SQL["page"], kind, before, limit)]

    async def cancel(self, job_id: int, actor: str) -> Job:
        """What it has already replayed or discarded stays so."""
        await self._database.fetch(_SQL["cancel"], job_id, actor)
        return await self.get(job_id)

    async def _advance(self, row: Any) -> Any:
        target, after = row["destinations"][0], row["after"]
        batch = await next_batch(
            self._database,
            self._catalog,
            row["kind"],
            _selection(row),
            target,
            after,
            row["last_id"],
        )
        return await self._database.fetchrow(
            _SQL["advance"],
            *(row["id"], target, after, batch.reached, batch.events, batch.unwanted),
            *columns(batch.routed, 5),
            timeout=60,
        )
