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
_BOUNDARY = re.compile(rb'(?i)multipart/form-data.*?boundary="?([^";\s]{1,70})')


def _part(body: bytes, boundary: bytes, name: str) -> bytes | None:
    """One short field of a multipart form, without parsing its attachments."""
    pattern = (
        rb'--%b\r\n(?:[^\r]{1,200}\r\n){0,4}?(?i:content-disposition): form-data; name="?%b"?\r\n'
        rb"(?:[^\r]{1,200}\r\n){0,4}\r\n([^\r]{0,200})\r\n--"
    )
    match = re.search(pattern % (re.escape(boundary), name.encode()), body)
    return match[1] if match else None


def _read(request: Request, headers: HeaderMap) -> tuple[list[bytes], bytes]:
    """The signature's fields, and the content that they come with."""
    document = readable(request.body, MAX_INFLATED_UNVERIFIED)
    if is_json(document):
        block, event = rawjson.pick(document, "signature", "event-data")
        values = [as_bytes(rawjson.text(raw) or "") for raw in rawjson.pick(block, *_NAMES)]
        return values, event or document
    if multipart := _BOUNDARY.match(headers.get(b"content-type", b"")):
        values = [_part(document, multipart[1], name) or b"" for name in _NAMES]
        # A retry may choose another boundary.
        return values, document.replace(multipart[1], b"")
    return [form_field(document, name) or b"" for name in _NAMES], document


def _fingerprint(content: bytes) -> str:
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
