"""What a check reports."""

from typing import Literal, NamedTuple


class Finding(NamedTuple):
    level: Literal["ok", "warning", "problem"]
    message: str
    fix: str | None = None


def ok(message: str) -> Finding:
    return Finding("ok", message)


def warning(message: str, fix: str) -> Finding:
    return Finding("warning", message, fix)


def problem(message: str, fix: str) -> Finding:
    return Finding("problem", message, fix)
