"""Building the request that an HTTP destination is sent."""

import base64
from urllib.parse import unquote_to_bytes, urlsplit

from inbox.catalog import DestinationEntry
from inbox.request import Request
from inbox.routing.message import Message

_NEVER_FORWARDED = frozenset(
    b"connection keep-alive proxy-connection proxy-authenticate te trailer transfer-encoding"
    b" upgrade http2-settings expect host content-length accept-encoding idempotency-key"
    b" traceparent".split()
)


class Forwarder:
    def __init__(self, destination: DestinationEntry) -> None:
        config = destination.config
        url = urlsplit(config.url or "")
        self._url = f"{url.scheme}://{url.netloc.rpartition('@')[2]}{url.path or '/'}"
        self._query = url.query.encode()
        self._signer = destination.signer
        self._signs_as_source = config.signs_as_source

        own = {b"host": url.netloc.rpartition("@")[2].encode()}
        if url.username is not None:
            login = unquote_to_bytes(f"{url.username}:{url.password or ''}")
            own[b"authorization"] = b"Basic " + base64.b64encode(login)
        own |= {name.encode(): value.encode() for name, value in config.headers.items()}
        self._own = own
        self._dropped = _NEVER_FORWARDED.union(own)

    def build(self, message: Message, now: float) -> Request:
        source, head = message.source, message.head
        dropped = self._dropped
        if source.scheme and not self._signs_as_source:
            dropped |= source.scheme.signature_headers
        if self._signer:
            dropped |= self._signer.signature_headers
        for name, value in head.headers:
            if name == b"connection" and value != b"keep-alive":
                dropped |= {token.strip() for token in value.lower().split(b",")}
        headers = [h for h in head.headers if h[0] not in dropped and h[0][:6] != b"inbox-"]

        query = b"&".join(filter(None, (self._query, head.query))) if self._query else head.query
        request = Request(head.method, self._url, query, headers, message.body)
        added = {
            b"idempotency-key": message.key.encode(),
            b"inbox-source": source.name.encode(),
            b"inbox-event-id": message.event_id.encode(),
            b"inbox-event-type": (message.event_type or "").encode(),
            b"inbox-delivery-id": (message.delivery_id or "").encode(),
            b"inbox-attempt": b"%d" % message.attempt,
            b"inbox-sent-at": b"%d" % now,
            b"traceparent": message.traceparent(),
        }
        if message.stale:
            added[b"inbox-stale"] = b"true"
        if source.public_url:
            added[b"x-forwarded-proto"] = source.public_url.partition(":")[0].lower().encode()
        if self._signer:
            added.update(self._signer.sign(request, now, secret_id=None, message_id=message.key))
        elif self._signs_as_source and source.scheme:
            # The service behind checks the URL that the provider signed, not its own.
            public = Request(
                head.method, source.url_at(head.path), head.query, headers, request.body
            )
            added.update(
                source.scheme.sign(
                    public, now, secret_id=message.secret_id, message_id=message.event_id
                )
            )
        added |= self._own
        request.headers = [header for header in headers if header[0] not in added]
        request.headers += added.items()
        return request
