"""Committing verified requests."""

from collections.abc import Sequence
from time import monotonic
from typing import Any, Literal

from inbox.arrival import Arrival
from inbox.store.arrays import columns, literal
from inbox.store.database import Database
from inbox.store.statements import statements

Receipt = Literal["accepted", "duplicate", "replayed"]
"""`replayed`: its signature has already admitted another event, and nothing was stored."""

_RECEIPTS: tuple[Receipt, ...] = ("accepted", "duplicate", "replayed")
_RECORD = statements("events")["record"]

Row = tuple[Any, ...]


async def record(
    database: Database,
    arrivals: Sequence[Arrival],
    *,
    timeout: float = 30,
    verified_now: bool = False,
) -> list[Receipt]:
    """Commit in one statement. A request is `accepted` if any of its events is new."""
    events: list[Row] = []
    effects: list[Row] = []
    nonces: list[Row] = []
    values: list[Row] = []
    ages: list[float] = []
    now = monotonic()
    for arrival in arrivals:
        first = len(events) + 1
        events += arrival.events
        ages += [now - arrival.arrived] * len(arrival.events)
        for item, effect in arrival.effects:
            effects.append((first + item, *effect))
        for item, name, value in arrival.values:
            values.append((first + item, name, value))
        if arrival.nonce:
            nonces += [(first + item, *arrival.nonce) for item in range(len(arrival.events))]

    *facts, heads, bodies = columns(events, 14)
    results = await database.fetchval(
        _RECORD,
        *map(literal, facts),
        *(heads, bodies, literal(ages)),
        *map(literal, columns(effects, 7)),
        *columns(nonces, 3),
        *map(literal, columns(values, 3)),
        verified_now,
        timeout=timeout,
    )
    if len(results) == len(arrivals):
        return [_RECEIPTS[result] for result in results]
    remaining = iter(results)
    return [_RECEIPTS[min(next(remaining) for _ in arrival.events)] for arrival in arrivals]
