"""A consistent copy of an SQLite store, taken while it is in use."""

import os
from contextlib import closing
from pathlib import Path

from onceward._base.errors import ConfigurationError, InvalidInput, StoreUnavailable
from onceward._store.store import Store


def store_file(store: Store) -> Path | None:
    """The file of an SQLite store. Other stores have a URL as their location."""
    location = store.backend.location
    return Path(location) if os.path.isabs(location) else None


def back_up(store: Store, destination: str | os.PathLike[str]) -> Path:
    """The copy appears whole or not at all, and only its owner can read it."""
    import sqlite3
    import tempfile

    if (source := store_file(store)) is None:
        raise ConfigurationError(
            "Only an SQLite store is backed up this way. Use pg_dump for PostgreSQL, "
            "and Redis's own snapshots for Redis."
        )
    target = Path(destination).expanduser().absolute()
    if os.path.lexists(target):
        raise InvalidInput(f"{target} exists, and a backup replaces nothing. Name a new file.")
    try:
        with tempfile.TemporaryDirectory(prefix=".onceward-", dir=target.parent) as folder:
            draft = Path(folder, "backup.db")
            draft.touch(0o600)
            with (
                closing(sqlite3.connect(f"{source.as_uri()}?mode=rw", uri=True)) as live,
                closing(sqlite3.connect(draft)) as copy,
            ):
                copy.execute("PRAGMA synchronous = FULL")
                live.backup(copy)  # One step reads one snapshot, and holds up no writer.
            draft.rename(target)
    except OSError as error:
        raise InvalidInput(f"Cannot write {target}: {error.strerror}.") from None
    except sqlite3.Error as error:
        raise StoreUnavailable(f"Cannot copy {source} to {target}: {error}.") from error
    return target
