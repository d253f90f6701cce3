"""Finds the repository that a command line names."""

import importlib
import os
import sys

from onceward._base.errors import ConfigurationError
from onceward._core.jobs.repository import Repository, stored_of


def load_repository(target: str, url: str) -> Repository:
    """Import MODULE:ATTR from the working folder. An `Onceward()` in it opens the store `url`."""
    module, _, attribute = target.partition(":")
    if not all(name.isidentifier() for name in f"{module}.{attribute}".split(".")):
        raise ConfigurationError(
            f"Name the repository as MODULE:ATTR, such as app:repository, not {target!r}."
        )
    os.environ["ONCEWARD_URL"] = url
    if os.getcwd() not in sys.path:
        sys.path.insert(0, os.getcwd())
    try:
        found: object = importlib.import_module(module)
    except ModuleNotFoundError as error:
        if not f"{module}.".startswith(f"{error.name}."):
            raise  # The module's own import failed, and its traceback says where.
        raise ConfigurationError(
            f"There is no module {module} in {os.getcwd()} or on the path."
        ) from None
    for name in attribute.split("."):
        found = getattr(found, name, None)
    if not isinstance(found, Repository):
        raise ConfigurationError(
            f"{target} is not a repository. Name what once.jobs.repository(...) returned."
        )
    return found


def check_same_store(repository: Repository, location: str) -> None:
    if (own := stored_of(repository).location) != location:
        raise ConfigurationError(
            f"The repository {repository.id} keeps its jobs in {own}, but the "
            f"command's store is {location}. Give both the same URL, or let the module call "
            "Onceward() with none."
        )
