"""A request that carries many events."""

from typing import NamedTuple

from inbox.schemes import rawjson
from inbox.schemes.body import GZIP, readable
from inbox.schemes.templates import Path

MAX_ITEMS = 20_000
_MAX_REPEATED_ENVELOPE = 8 * 1024 * 1024


class Batch(NamedTuple):
    items: list[bytes]
    envelope: tuple[bytes, bytes] | None
    """The bytes before the first item and after the last. None: it can only be kept whole."""


def read_batch(body: bytes, path: Path) -> Batch:
    array = rawjson.find(readable(body), path)
    items = rawjson.elements(array)
    if len(items) > MAX_ITEMS:
        return Batch([], None)
    if not items or body.startswith(GZIP):
        return Batch(items, None)
    start = body.find(array)
    before = body[: start + array.find(items[0], 1)]
    after = body[start + len(array[:-1].rstrip()) :]
    # Every item gets a copy of the envelope, which must not make splitting quadratic.
    if (len(before) + len(after)) * (len(items) - 1) > _MAX_REPEATED_ENVELOPE:
        return Batch(items, None)
    return Batch(items, (before, after))
