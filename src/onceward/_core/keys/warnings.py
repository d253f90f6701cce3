"""Tells the log, once, of each key that turns unknown and of each that refuses a retry."""

import logging
from functools import lru_cache

from onceward._core.keys.details import Details
from onceward._core.keys.request import decode_label

log = logging.getLogger(__name__)


def operation_of(label: bytes, details: Details) -> str | None:
    """The function's name, or the request's method and path."""
    kind, name, _ = decode_label(label)
    if kind in ("function", "step", "job"):
        return name
    return details.method and f"{details.method} {details.path}"


def warn_unknown(org: str, label: bytes, details: Details) -> None:
    log.warning(
        "The key %r of %r in the org %s has turned unknown, in the process %s. %s %s",
        *(decode_label(label)[2], operation_of(label, details), org, details.process),
        details.cause,
        "A retry may settle it." if details.heals else "See `onceward keys show`.",
    )


@lru_cache(maxsize=10_000)
def warn_refused(org: str, label: bytes, owner: int) -> None:
    log.warning(
        "A retry of the key %r in the org %s was refused, since its outcome is unknown. "
        "An operator must settle it: see `onceward keys show`.",
        decode_label(label)[2],
        org,
    )
