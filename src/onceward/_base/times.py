"""Stores count time in whole milliseconds since 1970. These convert at the edges."""

from datetime import UTC, datetime, timedelta

from onceward._base.errors import ConfigurationError

#: Seconds, or a timedelta.
Duration = float | timedelta

SECOND_MS = 1000
MINUTE_MS = 60 * SECOND_MS
HOUR_MS = 60 * MINUTE_MS
DAY_MS = 24 * HOUR_MS

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MILLISECOND = timedelta(milliseconds=1)
_LONGEST_MS = 36_500 * DAY_MS


def to_ms(moment: datetime) -> int:
    return (moment - _EPOCH) // _MILLISECOND


def from_ms(milliseconds: int) -> datetime:
    return _EPOCH + milliseconds * _MILLISECOND


def duration_ms(name: str, duration: Duration, *, at_least_ms: int = 1) -> int:
    """Convert the option called `name`, or say what is wrong with it."""
    seconds = duration.total_seconds() if isinstance(duration, timedelta) else duration
    if not isinstance(seconds, int | float) or not at_least_ms <= seconds * 1000 <= _LONGEST_MS:
        raise ConfigurationError(
            f"{name} must be seconds or a timedelta, from {at_least_ms} ms to 100 years, "
            f"not {duration!r}."
        )
    return round(seconds * 1000)
