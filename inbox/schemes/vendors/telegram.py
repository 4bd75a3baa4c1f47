"""Telegram: an update's type is the name of its one other key."""

import json

from inbox.request import Request
from inbox.schemes import rawjson
from inbox.schemes.body import readable
from inbox.schemes.described import Setup
from inbox.schemes.fields import Fields
from inbox.schemes.token import TokenScheme


def _other_key(fields: Fields) -> str | None:
    names = rawjson.members(readable(fields.request.body))
    return next((name for name in names if name != "update_id"), None)


class Telegram(TokenScheme):
    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self.read_type = self.read_type or _other_key

    def sample(
        self, url: str, now: float, event_id: str, event_type: str | None, body: bytes | None
    ) -> Request:
        if body is None:
            update_id = int(event_id) if event_id.isdecimal() else event_id
            kind = event_type or self.description.sample.type
            body = json.dumps({"update_id": update_id, kind: {"text": "sample"}}).encode()
        return super().sample(url, now, event_id, event_type, body)
