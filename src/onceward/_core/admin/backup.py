"""A consistent copy of an SQLite store, taken while it is in use."""

import os
from pathlib import Path

from onceward._base.errors import ConfigurationError, InvalidInput
from onceward._store.contract import FileBackend
from onceward._store.store import Store


def store_file(store: Store) -> Path | None:
    return store.backend.path if isinstance(store.backend, FileBackend) else None


def back_up(store: Store, destination: str | os.PathLike[str]) -> Path:
    if not isinstance(store.backend, FileBackend):
        raise ConfigurationError(
            "Only an SQLite store is backed up this way. Use pg_dump for PostgreSQL, "
            "and Redis's own snapshots for Redis."
        )
    target = Path(destination).expanduser().absolute()
    if os.path.lexists(target):
        raise InvalidInput(f"{target} exists, and a backup replaces nothing. Name a new file.")
    store.backend.back_up(target)
    return target
