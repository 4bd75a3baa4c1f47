"""What handshakes leave for the operator, such as Notion's token or SNS's confirmation link."""

from collections import deque

from inbox.store.audit import audit
from inbox.store.database import Database

WRITE_EVERY = 2.0


class Notices:
    """Anyone can send some handshakes, so few are held, and they are written slowly."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._unwritten: deque[tuple[str, str]] = deque(maxlen=16)
        self._written: deque[tuple[str, str]] = deque(maxlen=16)

    def add(self, source: str, notice: str) -> None:
        entry = (source, notice[:2000])
        if entry not in self._unwritten and entry not in self._written:
            self._unwritten.append(entry)

    async def write_one(self) -> None:
        if self._unwritten:
            source, notice = entry = self._unwritten[0]
            await audit(self._database, "sender", "handshake", source=source, notice=notice)
            self._written.append(entry)
            if entry in self._unwritten:
                self._unwritten.remove(entry)
