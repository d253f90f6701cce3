"""Numbered SQL files, shipped beside each backend, that bring a store up to this release."""

from importlib import resources

from onceward.errors import ConfigurationError


def pending_migrations(package: str, applied: int) -> list[tuple[int, str]]:
    """The number and script of each migration that a store at version `applied` lacks."""
    files = {
        int(file.name.partition("_")[0]): file
        for file in (resources.files(package) / "migrations").iterdir()
        if file.name.endswith(".sql")
    }
    if applied > max(files):
        raise ConfigurationError(
            f"The store has schema version {applied}, from a newer release of Onceward. "
            f"This one knows versions up to {max(files)}. Upgrade Onceward."
        )
    return [(n, files[n].read_text(encoding="utf-8")) for n in sorted(files) if n > applied]
