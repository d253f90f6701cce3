"""The options that every middleware, route guard and the proxy take, and their checks."""

import re
from collections.abc import Callable, Collection, Sequence
from typing import Any

from onceward._base.errors import ConfigurationError
from onceward._core.keys.policy import KeyOptions
from onceward._http.replies import ErrorFormat

#: A function of the framework's own request.
Callback = Callable[[Any], object]
RetryOn = Collection[int | type[Exception]] | int | type[Exception]

_TOKEN = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)
_SAFE_METHODS = frozenset({"GET", "HEAD", "OPTIONS", "TRACE"})


class HttpOptions(KeyOptions, total=False):
    """The options of a middleware, or of a route's guard."""

    #: Gives the stable identity behind a request, or None if it has none.
    caller: Callback | None
    #: Refuse a POST or PATCH that has no key.
    required: bool
    #: The key's header. Of several, the first that a request has counts.
    header: str | Sequence[str]
    methods: Collection[str]
    #: Gives the request's key, or None if it has none. No header is then read.
    key: Callback | None
    #: Gives what a retry must repeat, in place of the query and the body.
    fingerprint: Callback | None
    #: The headers that a retry must repeat. By default the host, and those that name a tenant.
    compare_headers: Sequence[str] | None
    #: More cookies that are not credentials. A `*` stands for any text.
    ignore_cookies: Sequence[str]
    #: Exception types and statuses which mean that nothing happened, so a retry may run.
    retry_on: RetryOn
    error_format: ErrorFormat
    mismatch_status: int
    #: Paths, each with everything below it. A `*` stands for any text inside one segment.
    include: Sequence[str] | None
    exclude: Sequence[str]
    max_body_bytes: int
    max_reply_bytes: int


def check_known(options: Collection[str]) -> None:
    if unknown := sorted(set(options) - HttpOptions.__optional_keys__):
        known = ", ".join(sorted(HttpOptions.__optional_keys__))
        raise ConfigurationError(f"There is no option {unknown[0]!r}. There are: {known}.")


def check_callback(option: str, callback: Callback | None) -> Callback | None:
    if callback is not None and not callable(callback):
        raise ConfigurationError(f"{option} takes a function of the request, or None.")
    return callback


def check_size(option: str, size: int) -> int:
    if not isinstance(size, int) or size < 0:
        raise ConfigurationError(f"{option} takes a number of bytes, not {size!r}.")
    return size


def check_names(option: str, names: str | Collection[str]) -> list[str]:
    """One name or several, each a token as HTTP defines it."""
    listed = _listed(names)
    for name in listed:
        if not isinstance(name, str) or not _TOKEN.fullmatch(name):
            raise ConfigurationError(f"{option} takes a list of names, and {name!r} is not one.")
    return listed


def header_names(option: str, names: str | Collection[str]) -> tuple[bytes, ...]:
    return tuple(name.lower().encode() for name in check_names(option, names))


def check_methods(methods: Collection[str]) -> frozenset[str]:
    checked = frozenset(method.upper() for method in check_names("methods", methods))
    if not checked or checked & _SAFE_METHODS:
        raise ConfigurationError(
            f'methods takes those that have an effect, such as ["POST"], not {methods!r}.'
        )
    return checked


def split_retry_on(retry_on: RetryOn) -> tuple[frozenset[int], tuple[type[Exception], ...]]:
    listed = _listed(retry_on)
    statuses = [each for each in listed if isinstance(each, int) and 400 <= each <= 599]
    types = [each for each in listed if isinstance(each, type) and issubclass(each, Exception)]
    if len(statuses) + len(types) < len(listed):
        raise ConfigurationError(
            f"retry_on takes exception types and statuses from 400 to 599, not {retry_on!r}."
        )
    return frozenset(statuses), tuple(types)


def _listed(value: object) -> list[Any]:
    return list(value) if isinstance(value, Collection) and not isinstance(value, str) else [value]
