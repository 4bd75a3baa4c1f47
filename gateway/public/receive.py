"""The main path: verify, commit, acknowledge."""

import asyncio
from time import monotonic, time
from typing import Any

from starlette.types import Receive, Scope, Send

from gateway.public.intake import Intake
from gateway.public.notices import Notices
from inbox import metrics
from inbox.addresses import client_address, is_within
from inbox.arrival import mint_ids, prepare
from inbox.catalog import SourceEntry
from inbox.errors import InboxError
from inbox.live import LiveCatalog
from inbox.log import log, milliseconds
from inbox.quarantine.keeper import Keeper
from inbox.request import Headers, Request
from inbox.schemes.base import (
    Handshake,
    KeyUnavailableError,
    NeedsKey,
    Rejected,
    Reply,
    Verdict,
    Verified,
)
from inbox.store.payloads import LARGE
from inbox.text import printable
from inbox.tracing import spans

_TEXT = ((b"content-type", b"text/plain"),)
_UNKNOWN_SOURCE = Reply(404, b"unknown source\n", _TEXT)
_UNAVAILABLE = Reply(503, b"try again later\n", (*_TEXT, (b"retry-after", b"5")))
_KEY_DEADLINE = 2.4

Facts = dict[str, Any]
"""A request's log line, filled in on the way."""


class Receiver:
    """The ASGI application behind every source's paths."""

    def __init__(self, live: LiveCatalog, intake: Intake, keeper: Keeper, notices: Notices) -> None:
        self._live = live
        self._intake = intake
        self._keeper = keeper
        self._notices = notices
        self._spans = spans()
        self._log = log.bind()
        self._soon = asyncio.get_running_loop().call_soon

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        body = (await receive())["body"]
        arrived = monotonic()
        path = scope["path"]
        facts: Facts = {}
        if not (source := self._live.current.by_path.get(path)):
            facts["result"], reply = "unknown_source", _UNKNOWN_SOURCE
        elif scope["method"] not in source.scheme.methods:
            allowed = ", ".join(sorted(source.scheme.methods)).encode()
            facts["result"], reply = "wrong_method", Reply(405, b"", ((b"allow", allowed),))
        else:
            request = Request(
                scope["method"], source.url_at(path), scope["query_string"], scope["headers"], body
            )
            try:
                reply = await self._handle(source, scope, request, arrived, facts)
            except Exception as error:
                # The sender will try again, whereas some providers drop an event on a 4xx.
                facts.update(result="unavailable", exc_info=error)
                reply = _UNAVAILABLE

        headers: Headers = [*reply.headers]
        if reply.status != 204:
            headers.append((b"content-length", b"%d" % len(reply.body)))
        if acknowledged := _INBOX_STATUS.get(facts["result"]):
            headers.append(acknowledged)
        await send({"type": "http.response.start", "status": reply.status, "headers": headers})
        await send({"type": "http.response.body", "body": reply.body})
        # The rest of the batch is answered, and the next one sent to Postgres, first.
        self._soon(self._account, source, scope, reply.status, monotonic() - arrived, facts)

    def _account(
        self, source: SourceEntry | None, scope: Scope, status: int, elapsed: float, facts: Facts
    ) -> None:
        name, result = source.name if source else "", facts["result"]
        metrics.requests(name, result).inc()
        if result in _INBOX_STATUS:
            metrics.acknowledgement(name).observe(elapsed)
        if self._spans and source:
            self._spans.request(source, scope["headers"], status, elapsed, facts)
        say = self._log.info if status < 300 else self._log.warning
        say("request", source=name, status=status, latency_ms=milliseconds(elapsed), **facts)

    def refused(self, path: str, status: int, reason: str) -> None:
        """Account for a request that never got this far."""
        source = self._live.current.by_path.get(path)
        name = source.name if source else ""
        metrics.requests(name, reason).inc()
        unknown = {"path": printable(path[:100])} if status == 404 else {}
        log.warning("request", source=name, status=status, result=reason, **unknown)

    async def _handle(
        self, source: SourceEntry, scope: Scope, request: Request, arrived: float, facts: Facts
    ) -> Reply:
        now = time()
        large = len(request.body) > LARGE or request.body[:2] == b"\x1f\x8b"
        verdict: Verdict
        if source.config.allow_from and not is_within(
            self._client(scope), source.config.allow_from
        ):
            verdict = Rejected("forbidden_address")
        elif large:
            verdict = await asyncio.to_thread(source.scheme.verify, request, now)
        else:
            verdict = source.scheme.verify(request, now)

        if isinstance(verdict, NeedsKey):
            try:
                async with asyncio.timeout(_KEY_DEADLINE):
                    await asyncio.shield(source.scheme.fetch_key(verdict))
            except (KeyUnavailableError, TimeoutError) as error:
                facts["error"] = printable(str(error))
            else:
                verdict = source.scheme.verify(request, now)
        if not isinstance(verdict, Verified):
            return self._decline(source, scope, request, verdict, now, facts)

        if verdict.signed_at is not None:
            _note_skew(source, now - verdict.signed_at, facts)
        minted = mint_ids(verdict)
        path = scope["path"]
        if large:
            arrival = await asyncio.to_thread(prepare, source, path, request, verdict, arrived)
        else:
            arrival = prepare(source, path, request, verdict, arrived)
        facts["event_id"], facts["event_type"], facts["delivery_id"] = arrival.names
        facts["secret_id"] = verdict.secret_id
        if len(arrival.events) > 1:
            facts["events"] = len(arrival.events)

        try:
            facts["result"] = receipt = await self._intake.commit(arrival)  # Durable from here.
        except Exception as error:
            facts["error"] = str(error) if isinstance(error, InboxError) else type(error).__name__
            return await self._spool(source, path, request, verdict, arrived, minted, facts)
        if receipt != "replayed":
            return verdict.reply
        if verdict.nonce and verdict.nonce.retryable:
            return _UNAVAILABLE
        return self._decline(source, scope, request, Rejected("replayed"), now, facts)

    def _decline(
        self,
        source: SourceEntry,
        scope: Scope,
        request: Request,
        verdict: Handshake | Rejected | NeedsKey,
        now: float,
        facts: Facts,
    ) -> Reply:
        if isinstance(verdict, NeedsKey):
            facts["result"] = "key_unavailable"
            return _UNAVAILABLE
        if isinstance(verdict, Handshake):
            facts["result"] = "handshake"
            if verdict.notice:
                self._notices.add(source.name, verdict.notice)
                facts["see"] = "inbox-gateway audit"
            return verdict.reply
        client = self._client(scope)
        kept = self._keeper.offer(source, scope["path"], request, verdict, client, now)
        facts.update(result="rejected", reason=verdict.reason, client=client, quarantined=kept)
        if verdict.authentic and verdict.signed_at is not None:
            _note_skew(source, now - verdict.signed_at, facts)
        return Reply(source.config.reject_status)

    async def _spool(
        self,
        source: SourceEntry,
        path: str,
        request: Request,
        verified: Verified,
        arrived: float,
        minted: bool,
        facts: Facts,
    ) -> Reply:
        facts["result"] = "unavailable"
        if not (spool := self._intake.spool):
            return _UNAVAILABLE
        # Only Postgres can tell whether a nonce is unused, so no promise can be made for one.
        acknowledge = spool.settings.persistent and not verified.nonce
        if minted and source.scheme.provider_retries and not acknowledge:
            # The provider's retry would be a second event.
            return _UNAVAILABLE
        facts["spooled"] = await spool.keep(source, path, request, verified, arrived)
        if facts["spooled"] and acknowledge:
            facts["result"] = "accepted"
            return verified.reply
        return _UNAVAILABLE

    def _client(self, scope: Scope) -> str | None:
        trusted = self._live.current.config.trusted_proxies
        return client_address(scope["client"][0], scope["headers"], trusted)


_INBOX_STATUS = {name: (b"inbox-status", name.encode()) for name in ("accepted", "duplicate")}


def _note_skew(source: SourceEntry, skew: float, facts: Facts) -> None:
    facts["skew"] = round(skew, 1)
    metrics.skew(source.name).observe(abs(skew))
