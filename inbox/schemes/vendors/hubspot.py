"""HubSpot signs a partly decoded URL, and sends an older signature beside the current one."""

import hashlib
import re

from inbox.request import Headers, Request
from inbox.schemes.keys import preferred
from inbox.schemes.signed import SignedScheme

_DECODED = re.compile(rb"%(3A|2F|3F|40|21|24|27|28|29|2A|2C|3B)")


class HubSpot(SignedScheme):
    def signed_url(self, request: Request) -> bytes:
        return _DECODED.sub(lambda match: bytes([int(match[1], 16)]), super().signed_url(request))

    def sign(
        self, request: Request, now: float, *, secret_id: str | None, message_id: str
    ) -> Headers:
        signed = super().sign(request, now, secret_id=secret_id, message_id=message_id)
        headers = dict(request.headers)
        if b"x-hubspot-signature" in headers:
            is_v2 = headers.get(b"x-hubspot-signature-version") == b"v2"
            target = request.method.encode() + super().signed_url(request) if is_v2 else b""
            for secret in preferred(self.setup.secrets, now, secret_id):
                older = hashlib.sha256(secret.value.encode() + target + request.body)
                signed.append((b"x-hubspot-signature", older.hexdigest().encode()))
        return signed
