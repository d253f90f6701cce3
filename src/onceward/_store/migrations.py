"""Numbered SQL files, shipped beside each backend, that bring a store up to this release."""

from functools import cache
from importlib import resources
from importlib.resources.abc import Traversable

from onceward._base.errors import ConfigurationError

#: The oldest schema whose code can go on using a store that this release has migrated. Raise it
#: with any migration that is not additive, or whose data that code would misread.
OLDEST_COMPATIBLE = 10


def pending_migrations(package: str, applied: int) -> list[tuple[int, str]]:
    """The number and script of each migration that a store at version `applied` lacks."""
    files = _files(package)
    return [(n, files[n].read_text(encoding="utf-8")) for n in sorted(files) if n > applied]


def newest_version(package: str) -> int:
    return max(_files(package))


def check_compatible(known: int, applied: int, oldest: int | None) -> None:
    """Refuse a store that a newer release has changed in a way that this one cannot follow."""
    if (oldest or applied) > known:
        raise ConfigurationError(
            f"The store is at version {applied}, from a newer release of Onceward, and needs one "
            f"that knows version {oldest or applied}. This one knows up to {known}. Upgrade it."
        )


@cache
def _files(package: str) -> dict[int, Traversable]:
    return {
        int(file.name.partition("_")[0]): file
        for file in (resources.files(package) / "migrations").iterdir()
        if file.name.endswith(".sql")
    }
