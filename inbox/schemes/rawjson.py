"""Finding values in JSON without decoding, or tripping over, the rest of it.

msgspec does the work. It refuses a whole document for one lone surrogate, raw control character or
deep nesting, which senders do produce; such a document is cut up by its brackets instead.
"""

import json
import re
from collections.abc import Iterator
from functools import cache
from typing import Any

import msgspec

from inbox.schemes.templates import Path

UNREADABLE = (msgspec.MsgspecError, ValueError, RecursionError)

_BOM = b"\xef\xbb\xbf"
_SPACE = b" \t\r\n"
_STRING = rb'"(?:[^"\\]++|\\.)*+"'
_TO_DELIMITER = re.compile(rb'(?:[^"\[\]{},]++|%b)*+([\[{]++|[\]}]++|,)' % _STRING, re.DOTALL)
_TO_BRACKET = re.compile(rb'(?:[^"\[\]{}]++|%b)*+([\[{]++|[\]}]++)' % _STRING, re.DOTALL)
_KEY = re.compile(rb"(%b)\s*+:\s*+" % _STRING, re.DOTALL)
_NUMBER = re.compile(rb"-?\d++(?:\.\d++)?(?:[eE][-+]?\d++)?")
_MAX_STEPS = 200_000
"""Cutting runs in Python, on the event loop, and for some schemes before authentication."""

_MEMBERS = msgspec.json.Decoder(dict[str, msgspec.Raw])
_ELEMENTS = msgspec.json.Decoder(list[msgspec.Raw])
_LENIENT = json.JSONDecoder(strict=False)


def trimmed(document: bytes) -> bytes:
    return document.removeprefix(_BOM).strip(_SPACE)


def _cut(container: bytes) -> list[bytes]:
    """What lies between a container's own commas; nothing if its brackets do not balance."""
    parts, depth, start, position = [], 1, 1, 1
    for _ in range(_MAX_STEPS):
        match = (_TO_DELIMITER if depth == 1 else _TO_BRACKET).match(container, position)
        if not match:
            break
        position, run = match.end(), match[1]
        if run == b",":
            parts.append(container[start : position - 1].strip(_SPACE))
            start = position
            continue
        depth += len(run) if run[0] in b"[{" else -len(run)
        if depth <= 0:
            parts.append(container[start : position - 1].strip(_SPACE))
            return parts if depth == 0 and position == len(container) and all(parts) else []
    return []


def _cut_members(raw: bytes) -> Iterator[tuple[str, bytes]]:
    for part in _cut(raw):
        if (key := _KEY.match(part)) and (name := text(key[1])) is not None:
            yield name, part[key.end() :]


def members(raw: bytes) -> dict[str, bytes]:
    """An object's values as they were written; empty for anything else."""
    if not raw.startswith(b"{"):
        return {}
    try:
        return {name: bytes(value) for name, value in _MEMBERS.decode(raw).items()}
    except UNREADABLE:
        return dict(_cut_members(raw))


@cache
def _picker(names: tuple[str, ...]) -> msgspec.json.Decoder[Any]:
    rename = {f"f{n}": name for n, name in enumerate(names)}
    fields = [(field, msgspec.Raw, msgspec.Raw()) for field in rename]
    return msgspec.json.Decoder(msgspec.defstruct("Picked", fields, rename=rename))


def pick(raw: bytes, *names: str) -> list[bytes]:
    """Some of an object's values as they were written, empty where absent."""
    if not raw.startswith(b"{"):
        return [b""] * len(names)
    try:
        return [bytes(value) for value in msgspec.structs.astuple(_picker(names).decode(raw))]
    except UNREADABLE:
        found = dict(_cut_members(raw))
        return [found.get(name, b"") for name in names]


def elements(raw: bytes) -> list[bytes]:
    """An array's items as they were written; empty for anything else."""
    if not raw.startswith(b"["):
        return []
    try:
        return [bytes(item) for item in _ELEMENTS.decode(raw)]
    except UNREADABLE:
        return _cut(raw)


def find(raw: bytes, path: Path) -> bytes:
    """The value at a path as it was written, or nothing."""
    for step in path:
        if isinstance(step, str):
            [raw] = pick(raw, step)
        else:
            raw = b"".join(elements(raw)[step : step + 1])
    return raw


def text(raw: bytes) -> str | None:
    """A string's value or a number's exact digits. Nothing else can serve as an id."""
    if not raw.startswith(b'"'):
        return raw.decode() if _NUMBER.fullmatch(raw) else None
    try:
        return str(_LENIENT.decode(raw.decode(errors="surrogateescape")))
    except ValueError:
        return None
