"""Microsoft Graph: every item of the body repeats the shared token."""

import json
from hmac import compare_digest

import msgspec

from inbox.request import Request
from inbox.schemes import rawjson
from inbox.schemes.base import Rejected
from inbox.schemes.body import MAX_INFLATED_UNVERIFIED, as_bytes, readable
from inbox.schemes.described import Authentication, DescribedScheme, Proof
from inbox.schemes.fields import HeaderMap
from inbox.schemes.keys import live
from inbox.schemes.samples import json_object


class MicrosoftGraph(DescribedScheme):
    signs_body = False
    needs_its_body = True

    def authenticate(self, request: Request, headers: HeaderMap, now: float) -> Authentication:
        document = readable(request.body, MAX_INFLATED_UNVERIFIED)
        secrets = [secret for secret in self.setup.secrets if now < secret.deadline]
        first = None
        for item in rawjson.elements(rawjson.find(document, ("value",))):
            state = as_bytes(rawjson.text(rawjson.find(item, ("clientState",))) or "")
            matching = [s.id for s in secrets if compare_digest(state, s.value.encode())]
            if not matching:
                return Rejected("bad_signature" if state else "missing_signature")
            first = first or matching[0]
        return Proof(first) if first else Rejected("missing_signature")

    def seal(self, request: Request, now: float, event_id: str) -> Request:
        document = json_object(request.body)
        try:
            for item in document["value"]:
                item["clientState"] = live(self.setup.secrets, now)[0].value
        except (KeyError, TypeError):
            raise ValueError('the body needs "value", a list of objects') from None
        return msgspec.structs.replace(request, body=json.dumps(document).encode())
