"""Signed times, read and written. A reader returns None for anything malformed."""

from collections.abc import Callable
from datetime import UTC, datetime


def _seconds(text: bytes) -> float | None:
    return float(text) if text.isdigit() and len(text) <= 11 else None


def _milliseconds(text: bytes) -> float | None:
    return float(text) / 1000 if text.isdigit() and len(text) <= 14 else None


def _rfc3339(text: bytes) -> float | None:
    try:
        moment = datetime.fromisoformat(text.decode("ascii").upper())
    except ValueError:
        return None
    return (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()


READERS: dict[str, Callable[[bytes], float | None]] = {
    "seconds": _seconds,
    "milliseconds": _milliseconds,
    "rfc3339": _rfc3339,
}
WRITERS: dict[str, Callable[[float], bytes]] = {
    "seconds": lambda now: b"%d" % now,
    "milliseconds": lambda now: b"%d" % (now * 1000),
    "rfc3339": lambda now: f"{datetime.fromtimestamp(now, UTC):%Y-%m-%dT%H:%M:%SZ}".encode(),
}
