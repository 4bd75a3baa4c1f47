"""Reading stored events back, bytes and all."""

from collections.abc import AsyncIterator, Iterable

import msgspec

from inbox.catalog import Catalog, Origin
from inbox.errors import NotFoundError
from inbox.request import Request
from inbox.routing.document import Document
from inbox.routing.message import without_encoding
from inbox.store.database import Database
from inbox.store.payloads import Head, unpack_body, unpack_head
from inbox.store.statements import statements
from inbox.text import printable, storable_id

_SQL = statements("events")
_PER_QUERY = 500


class StoredEvent(msgspec.Struct):
    """What one receipt carried."""

    id: int
    source: Origin
    event_id: str
    event_type: str | None
    delivery_id: str | None
    secret_id: str
    head: Head
    body: bytes
    """As it arrived, or this event's item in the provider's envelope."""

    @property
    def request(self) -> Request:
        head = self.head
        return Request(
            head.method, self.source.url_at(head.path), head.query, head.headers, self.body
        )

    def action(self) -> str | None:
        action = self.source.scheme and self.source.scheme.action(self.request)
        return storable_id(action) if action else None

    def document(self) -> Document:
        return Document(self.source, self.event_id, self.event_type, self.request)


async def find_event(database: Database, catalog: Catalog, source: str, event_id: str) -> int:
    """The row's id, from the names that people use."""
    stored = printable(catalog.stored_source(source))
    found: int | None = await database.fetchval(_SQL["find"], stored, storable_id(event_id))
    if found is None:
        raise NotFoundError(f"source {source!r} has no event {event_id!r}")
    return found


async def stored_events(
    database: Database, catalog: Catalog, receipts: Iterable[int]
) -> AsyncIterator[StoredEvent]:
    """An event's id is also its first receipt's. Those without bytes are left out."""
    wanted = sorted(set(receipts))
    while wanted:
        asked = wanted[:_PER_QUERY]
        rows = await database.fetch(_SQL["stored"], asked, timeout=30)
        reached = rows[-1][0] if rows else asked[-1]
        wanted = [each for each in asked if each > reached] + wanted[_PER_QUERY:]
        requests: dict[int, tuple[Head, list[bytes]]] = {}
        for (
            number,
            stored_source,
            event_id,
            kind,
            delivery,
            secret,
            item,
            payload,
            head,
            body,
        ) in rows:
            source = catalog.stored_sources.get(stored_source) or Origin(
                stored_source, stored_source, catalog.config, []
            )
            if head is not None:
                head, parts = unpack_head(head), [unpack_body(body)]
                if item is not None and source.scheme:
                    head.headers = without_encoding(head.headers)
                    parts = source.scheme.split(parts[0])
                requests[payload] = (head, parts)
            if payload in requests:
                head, parts = requests[payload]
                part = parts[item if item and source.scheme else 0]
                yield StoredEvent(number, source, event_id, kind, delivery, secret, head, part)
