"""Connecting to Redis or Valkey."""

from arq.connections import ArqRedis
from redis.asyncio import ConnectionPool

from inbox.errors import ConfigError


def connect(url: str, key: str = "INBOX_REDIS_URL") -> ArqRedis:
    """Connects on demand. arq's own connections would wait for ever on a frozen server."""
    try:
        return ArqRedis(ConnectionPool.from_url(url, socket_timeout=3, socket_connect_timeout=3))
    except ValueError:
        raise ConfigError(
            f"{key} is not a Redis URL; write redis://HOST:6379/0, rediss://... or unix://PATH"
        ) from None
