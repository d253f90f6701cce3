"""A consistent copy of the file, taken while it is in use."""

import sqlite3
import tempfile
from contextlib import closing
from pathlib import Path

from onceward._base.errors import InvalidInput, StoreUnavailable


def copy_file(source: Path, target: Path) -> None:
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
