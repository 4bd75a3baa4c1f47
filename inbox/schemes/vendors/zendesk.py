"""Zendesk: the body's `id` names the event only in Zendesk's own event types."""

from inbox.schemes.body import field_reader
from inbox.schemes.described import Setup
from inbox.schemes.fields import Fields
from inbox.schemes.signed import SignedScheme

_TYPE_AND_ID = field_reader((("type",), ("id",)))


def _own_event_id(fields: Fields) -> str | None:
    kind, event_id, *_ = _TYPE_AND_ID(fields.request.body, b"")
    return str(event_id) if event_id and str(kind).startswith("zen:event-type:") else None


class Zendesk(SignedScheme):
    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        if read_id := self.read_id:
            self.read_id = lambda fields: read_id(fields) or _own_event_id(fields)
