"""Who did what."""

import msgspec

from inbox.store.database import Database
from inbox.store.statements import statements
from inbox.text import printable

_SQL = statements("audit")


def as_jsonb(details: dict[str, object]) -> str:
    safe = {k: printable(v) if isinstance(v, str) else v for k, v in details.items()}
    return msgspec.json.encode({k: v for k, v in safe.items() if v is not None}).decode()


async def audit(database: Database, actor: str, action: str, **details: object) -> None:
    await database.fetch(_SQL["add"], printable(actor), action, as_jsonb(details))
