"""Applying migrations, and refusing to run on a schema that lacks some."""

import asyncio
from importlib.resources.abc import Traversable

import asyncpg

from inbox.errors import SchemaError
from inbox.store.database import Database
from inbox.store.statements import SQL, statements

_SQL = statements("schema")
_OLDEST_SERVER = 15
_LOCK_TRIES = 30

MIGRATIONS = {
    int(file.name.partition("_")[0]): file
    for file in (SQL / "migrations").iterdir()
    if file.name.endswith(".sql")
}


async def migrate(database: Database, migrations: dict[int, Traversable] = MIGRATIONS) -> list[str]:
    """Apply what is missing, each in a transaction of its own, and return the names applied."""
    applied: list[str] = []
    for _ in range(_LOCK_TRIES):
        async with database.connection(timeout=None) as connection:
            if (major := connection.get_server_version().major) < _OLDEST_SERVER:
                raise SchemaError(f"this is PostgreSQL {major}; use {_OLDEST_SERVER} or later")
            try:
                while True:
                    async with connection.transaction(isolation="read_committed"):
                        await connection.execute(_SQL["begin_migration"])
                        version = await connection.fetchval(_SQL["version"]) + 1
                        if version not in migrations:
                            return applied
                        await connection.execute(migrations[version].read_text(encoding="utf-8"))
                        await connection.execute(_SQL["record_migration"], version)
                    applied.append(migrations[version].name)
            except (asyncpg.LockNotAvailableError, asyncpg.DeadlockDetectedError):
                pass
            except asyncpg.InsufficientPrivilegeError as error:
                raise SchemaError(
                    f"{error}; grant this user CREATE on the database,"
                    " or create a schema `inbox` that it owns"
                ) from None
        await asyncio.sleep(1)
    raise SchemaError(
        "a long transaction holds a lock that the migration needs; find it in"
        " pg_stat_activity, then run `inbox-gateway migrate` again"
    )


async def schema_version(database: Database, timeout: float = 10) -> int:
    try:
        version: int = await database.fetchval(_SQL["version"], timeout=timeout)
    except (asyncpg.UndefinedTableError, asyncpg.InvalidSchemaNameError):
        return 0
    return version


async def require_schema(database: Database, timeout: float = 10) -> None:
    """A newer schema is fine: migrations run before a rolling restart, under the old version."""
    if (found := await schema_version(database, timeout)) < max(MIGRATIONS):
        raise SchemaError(
            f"the database's schema is at version {found} and this release needs"
            f" {max(MIGRATIONS)}; run `inbox-gateway migrate`"
        )
