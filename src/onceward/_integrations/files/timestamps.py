"""Times as spreadsheets and databases write them. What is ambiguous is refused, never guessed."""

import re
from datetime import UTC, datetime, tzinfo
from typing import Literal
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

import msgspec

from onceward._base.errors import InvalidInput
from onceward._base.times import from_ms

DateOrder = Literal["dmy", "mdy"]

_WRITTEN = re.compile(
    r"""
    (?: (?P<year>\d{4}) [-/.] (?P<month>\d\d?) [-/.] (?P<day>\d\d?)
      | (?P<first>\d\d?) [-/.] (?P<second>\d\d?) [-/.] (?P<last>\d{4}|\d\d) )
    (?: (?:T|,?\s+) (?P<hour>\d\d?) : (?P<minute>\d\d) (?: :(?P<seconds>\d\d) (?P<part>[.,]\d+)? )?
        \s* (?P<half>[AP]M)?
        \s* (?P<utc>Z|UTC|GMT)? (?: (?P<hours>[+-]\d\d) :? (?P<minutes>\d\d)? )? )?
    """.replace(r"\d", "[0-9]"),
    re.VERBOSE | re.IGNORECASE,
)
#: Seconds since 1970, or thousandths, millionths or billionths. Only one can be near today.
_UNIX = re.compile(r"([0-9]{10})((?:[0-9]{3}){0,3})(?:[.,]([0-9]+))?")
_to_text = msgspec.to_builtins


class Timestamps:
    def __init__(self, timezone: str | None, date_order: DateOrder | None) -> None:
        self._zone = None if timezone is None else _zone_named(timezone)
        self._date_order = date_order

    def standard(self, written: str) -> str:
        """The time in RFC 3339, or `InvalidInput`. One that the API would take stays as it is."""
        try:
            moment = msgspec.convert(written, datetime)
        except msgspec.ValidationError:
            written = self._rewritten(written.strip())
            try:
                moment = msgspec.convert(written, datetime)
            except msgspec.ValidationError:
                raise InvalidInput("is not a real date and time.") from None
        if moment.tzinfo:
            return written
        return str(_to_text(self._in_zone(moment)))

    def _rewritten(self, written: str) -> str:
        if unix := _UNIX.fullmatch(written):
            seconds, *fraction = unix.groups("")
            microseconds = int("".join(fraction).ljust(6, "0")[:6])
            return str(_to_text(from_ms(int(seconds) * 1000).replace(microsecond=microseconds)))
        if not (match := _WRITTEN.fullmatch(written)):
            raise InvalidInput("is not a time that we can read. Write it as 2027-01-31T09:30:00Z.")
        parts = match.groupdict("")
        if parts["year"]:
            year, month, day = parts["year"], int(parts["month"]), int(parts["day"])
        else:
            year = f"20{parts['last']}"[-4:]
            month, day = self._month_and_day(int(parts["first"]), int(parts["second"]))
        hour = int(parts["hour"] or 0)
        if parts["half"] and hour <= 12:
            hour = hour % 12 + 12 * (parts["half"].upper() == "PM")
        clock = f"{hour:02}:{parts['minute']:0>2}:{parts['seconds']:0>2}{parts['part']}"
        zone = (
            f"{parts['hours']}:{parts['minutes']:0>2}" if parts["hours"] else parts["utc"] and "Z"
        )
        return f"{year}-{month:02}-{day:02}T{clock.replace(',', '.')}{zone}"

    def _month_and_day(self, first: int, second: int) -> tuple[int, int]:
        if self._date_order is None and first != second and max(first, second) <= 12:
            raise InvalidInput(
                "may have the day or the month first. Pass --date-order dmy or --date-order mdy."
            )
        day_first = self._date_order == "dmy" if self._date_order else first > 12
        return (second, first) if day_first else (first, second)

    def _in_zone(self, local: datetime) -> datetime:
        if self._zone is None:
            raise InvalidInput(
                "has no time zone. Name the file's, as in --timezone UTC or --timezone Asia/Tokyo."
            )
        moment = local.replace(tzinfo=self._zone)
        if self._zone is not UTC and moment.utcoffset() != moment.replace(fold=1).utcoffset():
            raise InvalidInput(
                f"falls in a change of the clocks in {self._zone}. Write it with its offset."
            )
        return moment


def _zone_named(name: str) -> tzinfo:
    try:
        return UTC if name.upper() == "UTC" else ZoneInfo(name)
    except (ZoneInfoNotFoundError, ValueError, OSError):
        raise InvalidInput(
            f"--timezone {name!r} is unknown. Use UTC, or a name such as Europe/Berlin."
        ) from None
