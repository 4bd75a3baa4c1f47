"""Mailgun: the body holds an HMAC of a time and a random token, but not of the event."""

import contextlib
import hashlib
import json
import re
import secrets
from datetime import UTC, datetime
from hmac import compare_digest

import msgspec

from inbox.request import Request
from inbox.schemes import rawjson
from inbox.schemes.base import Nonce, Rejected
from inbox.schemes.body import MAX_INFLATED_UNVERIFIED, as_bytes, form_field, is_json, readable
from inbox.schemes.described import Authentication, DescribedScheme, Proof, Setup, digest_of
from inbox.schemes.fields import Fields, HeaderMap
from inbox.schemes.keys import hmac_keys, live
from inbox.schemes.samples import json_object

_NAMES = ("timestamp", "token", "signature", "parent-signature")
_MAX_NORMALISED = 256 * 1024
_BOUNDARY = re.compile(rb'(?i)multipart/form-data.*?boundary="?([^";\s]{1,70})')
_SHORT_FIELD = re.compile(
    rb"\r\n(?:[^\r]{1,200}\r\n){0,4}?"
    rb'(?i:content-disposition): form-data; name="?([\w-]{1,20})"?\r\n'
    rb"(?:[^\r]{1,200}\r\n){0,4}\r\n([^\r]{0,200})\r\n--"
)
_MAX_PARTS = 2000


def _short_fields(body: bytes, boundary: bytes) -> dict[str, bytes]:
    """The one-line fields of a multipart form, without parsing or copying its attachments."""
    fields: dict[str, bytes] = {}
    delimiter, position = b"--" + boundary, 0
    for _ in range(_MAX_PARTS):
        if (found := body.find(delimiter, position)) < 0:
            break
        position = found + len(delimiter)
        if match := _SHORT_FIELD.match(body, position):
            fields.setdefault(match[1].decode(), match[2])
    return fields


def _read(request: Request, headers: HeaderMap) -> tuple[list[bytes], bytes]:
    """The signature's fields, and the content that they come with."""
    document = readable(request.body, MAX_INFLATED_UNVERIFIED)
    if is_json(document):
        block, event = rawjson.pick(document, "signature", "event-data")
        values = [as_bytes(rawjson.text(raw) or "") for raw in rawjson.pick(block, *_NAMES)]
        return values, event or document
    if multipart := _BOUNDARY.match(headers.get(b"content-type", b"")):
        fields = _short_fields(document, multipart[1])
        # A retry may choose another boundary.
        content = document.replace(multipart[1], b"", _MAX_PARTS)
        return [fields.get(name, b"") for name in _NAMES], content
    return [form_field(document, name, limit=200) or b"" for name in _NAMES], document


def _fingerprint(content: bytes) -> str:
    """Equal for the same event, even if a retry spaces or orders it differently."""
    if len(content) <= _MAX_NORMALISED:
        with contextlib.suppress(*rawjson.UNREADABLE):
            content = msgspec.json.encode(msgspec.json.decode(content), order="sorted")
    return hashlib.sha256(content).hexdigest()


class Mailgun(DescribedScheme):
    signature_expires = True
    signs_body = False

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self._keys = hmac_keys(setup.secrets, self.description.key)
        if self.read_id and self.description.id == ("body.event-data.id",):
            self._read_bare_id, self.read_id = self.read_id, self._dated_id

    def authenticate(self, request: Request, headers: HeaderMap, now: float) -> Authentication:
        (timestamp, token, *signatures), content = _read(request, headers)
        if not any(signatures):
            return Rejected("missing_signature")
        signed_at = self.read_time(timestamp)
        if signed_at is None or not token:
            return Rejected("malformed")
        message = (timestamp, token)
        for key in self._keys:
            expected = key.sign(message).hex().encode()
            if now < key.deadline and any(compare_digest(s, expected) for s in signatures):
                nonce = Nonce(digest_of(message), _fingerprint(content), retryable=False)
                return Proof(key.id, message, signed_at, nonce)
        return Rejected("bad_signature", signed_at)

    def _dated_id(self, fields: Fields) -> str | None:
        """Mailgun promises that an id is unique only within a day."""
        if not (event_id := self._read_bare_id(fields)):
            return None
        when = rawjson.text(
            rawjson.find(readable(fields.request.body), ("event-data", "timestamp"))
        )
        try:
            return f"{event_id}:{datetime.fromtimestamp(float(when or ''), UTC).date()}"
        except (ValueError, OverflowError, OSError):
            return event_id

    def seal(self, request: Request, now: float, event_id: str) -> Request:
        timestamp, token = b"%d" % now, secrets.token_hex(25)
        signature = live(self._keys, now)[0].sign((timestamp, token.encode())).hex()
        block = {"timestamp": timestamp.decode(), "token": token, "signature": signature}
        document = json_object(request.body) | {"signature": block}
        return msgspec.structs.replace(request, body=json.dumps(document).encode())
