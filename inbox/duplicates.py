"""Duplicates whose bytes differ: telling a retry from a new event, and promoting the latter."""

from contextlib import suppress
from time import monotonic
from typing import Any

from inbox.arrival import prepare
from inbox.catalog import Catalog
from inbox.errors import ConflictError, NotFoundError, RefusedError
from inbox.log import log
from inbox.routing.document import UnreadableBodyError
from inbox.schemes.base import Event, Reply, Verified
from inbox.store import events
from inbox.store.audit import audit
from inbox.store.database import Database
from inbox.store.statements import statements
from inbox.store.stored import StoredEvent, find_event, stored_events
from inbox.text import storable_id

_SQL = statements("events")


async def compare_duplicates(database: Database, catalog: Catalog) -> bool:
    """Note which differ beyond their provider's retry fields. True if there may be more."""
    pairs = await database.fetch(_SQL["uncompared_duplicates"])
    if not pairs:
        return False
    digests, names = {}, {}
    async for each in stored_events(database, catalog, [n for pair in pairs for n in pair]):
        digests[each.id] = _lasting_digest(each)
        names[each.id] = {"source": each.source.name, "event_id": each.event_id}
    # If the original's bytes are gone, nothing can rule a difference out.
    differing = [
        one for one, other in pairs if one in digests and digests[one] != digests.get(other)
    ]
    await database.fetch(_SQL["note_comparisons"], [pair[0] for pair in pairs], differing)
    for receipt in differing:
        log.warning("duplicate_differs", **names[receipt], receipt=str(receipt))
    return True


def _lasting_digest(event: StoredEvent) -> int:
    scheme = event.source.scheme
    # A retry field is named wherever it stands, so that it is found inside an envelope too.
    volatile = {path.rpartition(".")[2] for path in scheme.retry_fields} if scheme else set()

    def lasting(value: Any) -> Any:
        if isinstance(value, dict):
            return frozenset((k, lasting(v)) for k, v in value.items() if k not in volatile)
        return tuple(map(lasting, value)) if isinstance(value, list) else repr(value)

    with suppress(UnreadableBodyError, RecursionError):
        return hash(lasting(event.document()["body"]))
    return hash(event.body)


async def promote(
    database: Database,
    catalog: Catalog,
    actor: str,
    source: str,
    event_id: str,
    receipt: int | None,
) -> tuple[str, list[str]]:
    """Make an event of a differing duplicate. Returns its id and its stored destinations."""
    original = await find_event(database, catalog, source, event_id)
    differing = dict(await database.fetch(_SQL["differing_duplicates"], original))
    if receipt is None and len(differing) > 1:
        raise RefusedError(f"name one of these receipts: {', '.join(map(str, differing))}")
    receipt = receipt or next(iter(differing), 0)
    if receipt not in differing:
        raise NotFoundError(f"event {event_id!r} has no such duplicate whose bytes differ")
    if differing[receipt]:
        raise ConflictError(f"that duplicate is already the event {differing[receipt]!r}")
    found = [each async for each in stored_events(database, catalog, [receipt])]
    if not found or not found[0].source.scheme:
        raise ConflictError("that duplicate's bytes are gone, or its source has left the config")

    [stored] = found
    # The id follows from the receipt, so that promoting twice at once makes one event.
    new_id = storable_id(f"{stored.event_id}~{receipt}")
    verified = Verified(
        [Event(new_id, stored.event_type, stored.action())],
        stored.secret_id,
        Reply(),
        delivery_id=stored.delivery_id,
    )
    arrival = prepare(stored.source, stored.head.path, stored.request, verified, monotonic())
    await events.record(database, [arrival])
    if not await database.fetch(_SQL["note_promotion"], receipt, new_id):
        raise ConflictError(f"that duplicate is already the event {new_id!r}")
    await audit(database, actor, "promote", source=source, event_id=event_id, promoted_to=new_id)
    return new_id, arrival.destinations
