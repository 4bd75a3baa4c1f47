"""Which effects a replay or a discard is about."""

from datetime import datetime
from typing import Any, Literal

import msgspec

from inbox.catalog import Catalog
from inbox.errors import RefusedError
from inbox.routing.route import Placement, route
from inbox.store.database import Database
from inbox.store.statements import statements
from inbox.store.stored import stored_events
from inbox.text import like_pattern, printable, storable_id

_SQL = statements("jobs")

Kind = Literal["replay", "discard"]
Status = Literal["dead", "retrying", "pending", "succeeded", "skipped", "discarded", "missing"]


class Selection(msgspec.Struct, kw_only=True):
    source: str | None = None
    event_id: str | None = None
    type: str | None = None
    """`*` stands for any text."""
    status: Status | None = None
    destination: str | None = None
    since: datetime | None = None
    until: datetime | None = None
    error: str | None = None
    """The kind of a dead or retrying effect's last error."""
    new_key: bool = False

    def checked(self, kind: Kind, catalog: Catalog) -> "Selection":
        """With the default status, and names as they are stored."""
        names = (self.source, self.event_id, self.type, self.destination, self.error)
        filters = (*names, self.since, self.until)
        if "" in filters:
            raise RefusedError("a filter is empty; fill it in or leave it out")
        if not any((*filters, self.status)):
            raise RefusedError(
                f'give at least one filter; status "dead" would {kind} all dead effects'
            )
        status = self.status or "dead"
        if kind == "discard" and status not in ("dead", "retrying", "pending"):
            raise RefusedError("only dead, retrying and pending effects can be discarded")
        if status in ("succeeded", "missing") and not self.destination:
            raise RefusedError(f"status {status!r} needs a destination")
        if status == "missing" and self.destination not in catalog.destinations:
            raise RefusedError(f"there is no destination {self.destination!r} in the config")
        return msgspec.structs.replace(
            self,
            status=status,
            source=self.source and printable(catalog.stored_source(self.source)),
            destination=self.destination
            and printable(catalog.stored_destination(self.destination)),
            event_id=self.event_id and storable_id(self.event_id),
            type=self.type and storable_id(self.type),
            error=self.error and printable(self.error),
        )


class Batch(msgspec.Struct):
    reached: int | None
    """None at the end."""
    events: list[int]
    running: int
    without_payload: int
    unwanted: list[int] = []
    """Dead because a filter failed, and refused by it now that it works."""
    routed: list[tuple[Any, ...]] = []


async def next_batch(
    database: Database,
    catalog: Catalog,
    kind: Kind,
    selection: Selection,
    target: str,
    after: int,
    last_id: int,
) -> Batch:
    missing = selection.status == "missing"
    destination = catalog.stored_destinations.get(target)
    sources = [selection.source] if selection.source else None
    if missing and destination:
        subscribed = map(catalog.stored_source, destination.config.sources)
        sources = [source for source in subscribed if selection.source in (None, source)]
    pattern = selection.type and like_pattern(selection.type)
    reached, ready, to_route, running, without_payload = await database.fetchrow(
        _SQL["candidates"],
        *(target, selection.status, after, last_id, sources, selection.event_id, pattern),
        *(selection.since, selection.until, selection.error, kind == "replay"),
        timeout=60,
    )
    batch = Batch(reached, ready, running, without_payload)
    if not destination:
        return batch
    async for event in stored_events(database, catalog, to_route):
        placement: Placement | None = None
        action = event.action() if missing and destination.config.events else None
        if not missing or destination.wants_type(event.event_type, action):
            placement = route(destination, event.document())
        if placement:
            batch.events.append(event.id)
            batch.routed.append((event.id, event.source.keys(event.event_id, target), *placement))
        elif not missing:
            batch.unwanted.append(event.id)
    return batch
