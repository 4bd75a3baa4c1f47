"""Enqueueing on a user's own `arq` queue."""

import pickle
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import msgspec
from arq.constants import expires_extra_ms, job_key_prefix, result_key_prefix
from arq.jobs import serialize_job
from arq.utils import timestamp_ms
from redis.exceptions import RedisError

from inbox.catalog import DestinationEntry
from inbox.errors import ConfigError, UnavailableError
from inbox.routing.document import UnreadableBodyError
from inbox.routing.message import Message, as_json
from inbox.store.effects import Claim
from inbox.store.group_commit import GroupCommit
from inbox.text import printable
from worker.redis import connect
from worker.targets import Reaction

_SERIALIZERS: dict[str, Callable[[dict[str, Any]], bytes]] = {
    "pickle": lambda job: pickle.dumps(job, protocol=4),
    "json": as_json,
    "msgpack": msgspec.msgpack.encode,
}

# What arq's `enqueue_job` does in three round trips a job, for a whole batch in one.
_ENQUEUE = """
for n = 1, (#KEYS - 1) / 2 do
    if redis.call('EXISTS', KEYS[2 * n], KEYS[2 * n + 1]) == 0 then
        redis.call('ZADD', KEYS[1], ARGV[1], ARGV[2 * n + 1])
        redis.call('PSETEX', KEYS[2 * n], ARGV[2], ARGV[2 * n + 2])
    end
end
"""


class QueueTarget:
    def __init__(self, destination: DestinationEntry, default_url: str | None) -> None:
        assert destination.config.arq
        self._settings = settings = destination.config.arq
        key = f"destinations.{destination.name}.arq.redis_url"
        if not (url := settings.redis_url or default_url):
            raise ConfigError(f"{key}: set it, or INBOX_REDIS_URL")
        self._redis = connect(url, key)
        self._together = GroupCommit(self._enqueue, destination.config.timeout)

    async def deliver(self, message: Message, claim: Claim) -> Reaction:
        document = message.document()
        event = {
            "source": message.source.name,
            "id": message.event_id,
            "type": message.event_type,
            "headers": document["headers"],
            "query": document["query"],
            "body": message.body,
            "json": None,
            "stale": message.stale,
            "traceparent": message.traceparent().decode(),
        }
        with suppress(UnreadableBodyError):
            event["json"] = document["body"]
        serializer = _SERIALIZERS[self._settings.serializer]
        job = serialize_job(
            self._settings.function, (message.key, event), {}, None, timestamp_ms(),
            serializer=serializer,
        )  # fmt: skip
        try:
            await self._together.submit((f"{message.key}:{claim.replays}", job), len(job))
        except UnavailableError as error:
            return Reaction("down", printable(str(error))[:300])
        return Reaction("succeeded")

    async def probe(self) -> None:
        """Raises `RedisError` or `OSError`."""
        try:
            await self._redis.ping()
        finally:
            await self.close()

    async def close(self) -> None:
        await self._redis.connection_pool.disconnect(inuse_connections=False)

    async def _enqueue(self, jobs: list[tuple[str, bytes]]) -> list[None]:
        keys = [self._settings.queue]
        values: list[Any] = [timestamp_ms(), expires_extra_ms]
        for job_id, job in jobs:
            keys += (job_key_prefix + job_id, result_key_prefix + job_id)
            values += (job_id, job)
        try:
            await self._redis.eval(_ENQUEUE, len(keys), *keys, *values)  # type: ignore[misc]
        except (RedisError, OSError) as error:
            raise UnavailableError(f"Redis is unavailable: {error}") from error
        return [None] * len(jobs)
