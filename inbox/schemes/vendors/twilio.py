"""Twilio: an HMAC over the URL and the form's sorted fields."""

import dataclasses
import hashlib
from urllib.parse import urlencode, urlsplit

import msgspec

from inbox.request import Headers, Request
from inbox.schemes.base import Rejected
from inbox.schemes.body import FORM, form_field, unescape
from inbox.schemes.described import Authentication, Proof, Setup
from inbox.schemes.fields import HeaderMap
from inbox.schemes.signed import SignedScheme

_SETTINGS = b"x-twilio-webhooks-signature-settings"
_MAX_FORM = 1024 * 1024
_MAX_FIELDS = 5000


def _is_form(request: Request, headers: HeaderMap) -> bool:
    return not request.body or headers.get(b"content-type", b"").lower().startswith(FORM)


def _sorted_fields(form: bytes) -> bytes:
    # UTF-8 bytes sort in the order of their code points.
    pairs = (field.partition(b"=") for field in form.split(b"&"))
    return b"".join(map(b"".join, sorted({(unescape(k), unescape(v)) for k, _, v in pairs})))


def _signed_part(request: Request, headers: HeaderMap) -> bytes | None:
    """What is signed after the URL. None: the signature would not protect this body."""
    body = request.body
    if (digest := form_field(request.query, "bodySHA256")) is not None:
        return b"" if digest == hashlib.sha256(body).hexdigest().encode() else None
    if body and request.method == "GET":
        return None
    if not _is_form(request, headers) or len(body) > _MAX_FORM or body.count(b"&") > _MAX_FIELDS:
        return None
    return _sorted_fields(body)


def _spellings(url: str) -> list[str]:
    """As configured, and with its port removed or the default one added."""
    parts = urlsplit(url)
    host, _, port = parts.netloc.rpartition(":")
    default = 443 if parts.scheme == "https" else 80
    other = host if port.isdigit() else f"{parts.netloc}:{default}"
    return [url, url.replace(parts.netloc, other, 1)]


class Twilio(SignedScheme):
    needs_its_body = True

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self.signature_headers |= {_SETTINGS}
        sha256 = self.description.signature[0].model_copy(update={"algorithm": "hmac-sha256"})
        description = self.description.model_copy(update={"signature": (sha256,)})
        self._shared_key = SignedScheme(dataclasses.replace(setup, description=description))

    def authenticate(self, request: Request, headers: HeaderMap, now: float) -> Authentication:
        if not headers.get(b"x-twilio-signature"):
            return Rejected("missing_signature")
        settings = headers.get(_SETTINGS)
        signed = _signed_part(request, headers)
        if signed is None or (settings is not None and b"algorithm=HMAC_SHA256" not in settings):
            return Rejected("malformed")
        check = (self if settings is None else self._shared_key).check_signature
        for url in _spellings(request.url):
            outcome = check(msgspec.structs.replace(request, url=url, body=signed), headers, now)
            if isinstance(outcome, Proof):
                break
        return outcome

    def lasting_content(self, request: Request) -> list[bytes]:
        return [request.query, request.body]

    def sign(
        self, request: Request, now: float, *, secret_id: str | None, message_id: str
    ) -> Headers:
        headers = dict(request.headers)
        request = msgspec.structs.replace(request, body=_signed_part(request, headers) or b"")
        sign = self._shared_key.sign if _SETTINGS in headers else super().sign
        return sign(request, now, secret_id=secret_id, message_id=message_id)

    def sample(
        self, url: str, now: float, event_id: str, event_type: str | None, body: bytes | None
    ) -> Request:
        form = urlencode({"MessageSid": event_id, "MessageStatus": "delivered"}).encode()
        return super().sample(url, now, event_id, event_type, form if body is None else body)

    def seal(self, request: Request, now: float, event_id: str) -> Request:
        if not _is_form(request, dict(request.headers)):
            digest = b"bodySHA256=" + hashlib.sha256(request.body).hexdigest().encode()
            request.query = b"&".join(filter(None, (request.query, digest)))
        return super().seal(request, now, event_id)
