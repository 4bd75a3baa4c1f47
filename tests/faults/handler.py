"""The transactional destination. Its table has no unique key, so a second run would show."""

import hashlib

from inbox import Effect, Retry

TABLE = """
    CREATE TABLE books (entry serial, number integer, key text, digest bytea);
    CREATE INDEX ON books (entry);
    CREATE INDEX ON books (number);
"""


async def book(effect: Effect) -> None:
    number = int(effect.event_id)

    async def write(connection) -> None:
        row = number, effect.idempotency_key, hashlib.sha256(effect.body).digest()
        await connection.execute("INSERT INTO books VALUES (DEFAULT, $1, $2, $3)", *row)

    await effect.transaction("book", write)
    if number % 1000 == 1 and effect.attempt == 1:
        raise Retry("failing after the commit", after=0.1)
