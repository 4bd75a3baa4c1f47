"""The current catalog, replaced whenever the config or a file it names is edited."""

import asyncio
from collections.abc import Callable
from pathlib import Path

from inbox.catalog import Catalog, load_catalog
from inbox.errors import InboxError
from inbox.log import log
from inbox.text import printable

_FIXED_AT_START = (
    *("listen", "admin_listen", "worker_listen", "environment", "log_format"),
    *("database_url", "database_connections", "redis_url", "spool"),
)

Stamps = list[tuple[int, int, int] | None]


class LiveCatalog:
    def __init__(self, catalog: Catalog) -> None:
        self.current = catalog
        self.error: str | None = None
        """Why the latest edit is not in effect."""
        self.vet: Callable[[Catalog], None] = lambda catalog: None
        """A further check of an edit, which refuses it by raising `InboxError`."""
        # Unknown, since a file may have changed between loading and now.
        self._loaded: Stamps = []
        self._last_seen = _stamps(catalog.files)

    async def refresh(self) -> None:
        stamps = _stamps(self.current.files)
        # A file must look the same twice running, or it may be half written.
        settled, self._last_seen = stamps == self._last_seen, stamps
        # After a refusal, what is missing may be a file that only the new config names.
        if stamps and settled and (stamps != self._loaded or self.error):
            self._loaded = stamps
            await self._reload()

    async def _reload(self) -> None:
        try:
            catalog = await asyncio.to_thread(self._load)
        except (InboxError, OSError) as problem:
            error = printable(" ".join(str(problem).split()))
            if error != self.error:
                log.error("config_refused", error=error, keeping=self.current.version)
            self.error = error
            return
        self.error = None
        if catalog.version != self.current.version:
            self.current = catalog
            log.info("config_reloaded", version=catalog.version)

    def _load(self) -> Catalog:
        catalog = load_catalog(self.current.files[0])
        for key in _FIXED_AT_START:
            if getattr(catalog.config, key) != getattr(self.current.config, key):
                raise InboxError(f"{key} cannot change while running; restart, or undo that edit")
        self.vet(catalog)
        return catalog


def _stamps(files: tuple[Path, ...]) -> Stamps:
    stamps: Stamps = []
    for file in files:
        try:
            status = file.stat()
            stamps.append((status.st_ino, status.st_ctime_ns, status.st_size))
        except OSError:
            stamps.append(None)
    return stamps
