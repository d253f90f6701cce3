"""Which paths are guarded."""

import re
from collections.abc import Sequence

from onceward._base.errors import ConfigurationError

#: A route's parameter counts as one too, so that a route can be listed as it is declared.
_WILDCARD = re.compile(r"\*+|\{[^/{}]*\}|<[^/<>]*>")


class Paths:
    def __init__(self, include: Sequence[str] | None, exclude: Sequence[str]) -> None:
        self._include = None if include is None else _compile("include", include)
        self._exclude = _compile("exclude", exclude)
        self.everything = include is None and not exclude

    def cover(self, route: str, mount: str) -> bool:
        """`route` is the path as the application's router sees it, below `mount`."""
        if self._exclude.fullmatch(route):
            return False
        # A path listed with its mount counts too, or that slip would leave it unguarded.
        include = self._include
        return not include or bool(include.fullmatch(route) or include.fullmatch(mount + route))


def _compile(option: str, paths: Sequence[str]) -> re.Pattern[str]:
    if isinstance(paths, str) or not all(str(path).startswith("/") for path in paths):
        raise ConfigurationError(f'{option} takes a list of paths, such as ["/payments"].')
    patterns = ["[^/]*".join(map(re.escape, _WILDCARD.split(path.rstrip("/")))) for path in paths]
    return re.compile(f"(?:{'|'.join(patterns)})(?:/.*)?" if paths else "(?!)", re.DOTALL)
