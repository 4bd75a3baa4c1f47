"""Calling a Python `handler`."""

import asyncio
import inspect
import os
import pkgutil
import sys
import traceback
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from inbox.catalog import DestinationEntry
from inbox.effect import Effect, GiveUp, Retry
from inbox.errors import ConfigError
from inbox.routing.message import Message
from inbox.store.database import Database
from inbox.store.effects import Claim
from inbox.store.steps import Steps, StoredJournal
from inbox.text import printable
from worker.targets import Reaction

_TRACEBACK_BYTES = 4096


def import_handler(destination: DestinationEntry, folder: Path) -> Callable[[Effect], Any]:
    """Modules are also looked for beside the config, and in the working directory."""
    sys.path.extend({str(folder), os.getcwd()}.difference(sys.path))
    path = destination.config.handler or ""
    try:
        function: Callable[[Effect], Any] = pkgutil.resolve_name(path)
        inspect.signature(function).bind(None)
        if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
            raise TypeError("a generator's body would never run")
    except Exception as error:
        raise ConfigError(
            f"destinations.{destination.name}.handler: cannot use {path} ({type(error).__name__}:"
            f" {error}); it must be a function of one argument, installed or beside the config"
        ) from None
    return function


class HandlerTarget:
    def __init__(
        self,
        destination: DestinationEntry,
        folder: Path,
        database: Database,
        transactions: Database,
    ) -> None:
        config = destination.config
        self._name = destination.name
        self._function = function = import_handler(destination, folder)
        self._steps = Steps(database, transactions, destination.stored, config.timeout)
        self._threads = None
        if not any(map(inspect.iscoroutinefunction, (function, type(function).__call__))):
            # A thread cannot be stopped, so one that timed out goes on using up its place.
            self._threads = ThreadPoolExecutor(config.concurrency, f"handler-{self._name}")

    async def deliver(self, message: Message, claim: Claim) -> Reaction:
        document = message.document()
        effect = Effect(
            source=message.source.name,
            event_id=message.event_id,
            event_type=message.event_type,
            destination=self._name,
            idempotency_key=message.key,
            body=message.body,
            headers=document["headers"],
            query=document["query"] if message.head.query else {},
            delivery_id=message.delivery_id,
            received_at=datetime.fromtimestamp(claim.received_at, UTC),
            attempt=message.attempt,
            stale=message.stale,
            traceparent=message.traceparent().decode(),
        )
        try:
            pending = None
            if self._threads:
                loop = asyncio.get_running_loop()
                pending = await loop.run_in_executor(self._threads, self._function, effect)
            effect.journal = StoredJournal(self._steps, claim)
            if not self._threads:
                await self._function(effect)
            elif inspect.isawaitable(pending):
                # An `async def` behind a plain decorator.
                await pending
        except BaseException as error:
            task = asyncio.current_task()
            if isinstance(error, asyncio.CancelledError) and task and task.cancelling():
                raise
            return _failure(error)
        return Reaction("succeeded")

    async def close(self) -> None:
        """The threads end by themselves once nothing refers to their pool."""


def _failure(error: BaseException) -> Reaction:
    trace = "".join(traceback.format_exception(error)).encode(errors="backslashreplace")
    return Reaction(
        "failed",
        printable(type(error).__name__),
        reply=trace[-_TRACEBACK_BYTES:],
        retry_after=error.after if isinstance(error, Retry) else None,
        final=isinstance(error, GiveUp),
        detail=printable(str(error)[:300]),
    )
