"""What expressions and handlers see of an event."""

import json
import zlib
from collections.abc import Callable
from typing import TYPE_CHECKING, Any
from urllib.parse import parse_qsl

import msgspec
from jmespath.exceptions import JMESPathTypeError

from inbox.config.expression import Expression
from inbox.request import Request
from inbox.text import printable

if TYPE_CHECKING:
    from inbox.catalog import Origin

_MAX_INFLATED = 25 * 1024 * 1024
_MAX_FIELDS = 10_000


class UnreadableBodyError(ValueError):
    """The body is neither JSON nor a form."""


class ExpressionError(Exception):
    """An expression cannot be evaluated for this event."""


def _parse_json(text: bytes) -> Any:
    try:
        return msgspec.json.decode(text)
    except ValueError:
        # Real events hold lone surrogates and stray bytes, which only this parser lets through.
        return json.loads(text.decode("utf-8-sig", errors="replace"))


def parse_form(text: bytes) -> dict[str, str]:
    fields = parse_qsl(
        text.decode(errors="replace"), keep_blank_values=True, max_num_fields=_MAX_FIELDS
    )
    return dict(fields)


def parse_body(body: bytes, content_type: str) -> Any:
    """JSON, a form's fields, or the JSON in its `payload` field. An empty body is None."""
    try:
        if body.startswith(b"\x1f\x8b"):
            inflater = zlib.decompressobj(zlib.MAX_WBITS | 16)
            body = inflater.decompress(body, _MAX_INFLATED)
            if not inflater.eof:
                raise ValueError("it is cut short, or inflates to over 25 MiB")
        if not body:
            return None
        # Tools such as curl label JSON as a form unless told otherwise.
        if "x-www-form-urlencoded" in content_type.lower() and (
            not body.lstrip().startswith((b"{", b"["))
        ):
            form = parse_form(body)
            payload = form.get("payload", "").lstrip()
            return _parse_json(payload.encode()) if payload.startswith(("{", "[")) else form
        return _parse_json(body)
    except RecursionError:
        raise UnreadableBodyError("the body is nested too deeply to read") from None
    except (ValueError, zlib.error) as error:
        raise UnreadableBodyError(f"the body is neither JSON nor a form: {error}") from None


class Document:
    """`{source, type, id, headers, query, body}`, each part built when it is first read."""

    def __init__(
        self,
        source: "Origin",
        event_id: str,
        event_type: str | None,
        request: Request,
        part: bytes | None = None,
    ) -> None:
        self._hidden = source.credential_headers
        self._request = request
        self._body = request.body if part is None else part
        self._fields: dict[str, Any] = {"source": source.name, "type": event_type, "id": event_id}
        self._unreadable: UnreadableBodyError | None = None

    def __getitem__(self, name: str) -> Any:
        if name not in self._fields:
            self._fields[name] = _READERS[name](self)
        return self._fields[name]

    def evaluate(self, expression: Expression) -> Any:
        """Raises `UnreadableBodyError` or `ExpressionError`."""
        try:
            for name in expression.fields:
                self[name]
            return expression(self._fields)
        except UnreadableBodyError:
            raise
        except Exception as error:
            # JMESPath's own message quotes the value, and bodies stay out of logs.
            raise ExpressionError(_without_values(error)) from None

    def _read_headers(self) -> dict[str, str]:
        headers: dict[str, str] = {}
        for name, value in self._request.headers:
            if name not in self._hidden:
                key, text = name.decode("latin-1"), value.decode("latin-1")
                headers[key] = f"{headers[key]}, {text}" if key in headers else text
        return headers

    def _read_query(self) -> dict[str, str]:
        return parse_form(self._request.query)

    def _read_body(self) -> Any:
        if self._unreadable:
            raise self._unreadable
        kind = next((v for name, v in self._request.headers if name == b"content-type"), b"")
        try:
            return parse_body(self._body, kind.decode("latin-1"))
        except UnreadableBodyError as error:
            self._unreadable = error
            raise


_READERS: dict[str, Callable[[Document], Any]] = {
    "headers": Document._read_headers,
    "query": Document._read_query,
    "body": Document._read_body,
}


def _without_values(error: Exception) -> str:
    if isinstance(error, JMESPathTypeError):
        expected = " or ".join(error.expected_types)
        return f"{error.function_name}() needs {expected}, not {error.actual_type}"
    return printable(f"{type(error).__name__}: {error}")[:200]
