"""Which of a file's columns, or of a JSON object's fields, is which part of an event."""

import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from onceward._base import jsontext
from onceward._base.errors import InvalidInput

REQUIRED = ("transaction_id", "customer_id", "event_type", "timestamp")
#: Only an export has this column. It is not imported, since customers are matched on reading.
MATCHED = "matched_customer_id"
#: A JSON object, which keeps the types that cells do not have.
PROPERTIES = "properties"

Column = Sequence[Any]

#: The feed adds these to an event. They describe the store that it came from.
_FROM_THE_FEED = {"accepted_at", "cursor"}
_PREFIX = f"{PROPERTIES}."
_CONSTANT = re.compile(r"""(['"])(.*)\1""", re.DOTALL)
#: What other systems call the four. These only shape the advice in a refusal.
_LOOKS_LIKE = {
    "transaction_id": r"id|identifier|uuid|(event|message|request)id|idempotencykey",
    "customer_id": r".*customer(id)?|subject|(user|account|tenant|org)(id)?",
    "event_type": r"type|kind|event(name)?|code|meter",
    "timestamp": r"(event)?(time|date)|datetime|ts|(created|occurred)(at)?",
}
_object = jsontext.Reader[Any](dict[str, Any])


class Pick(NamedTuple):
    """A column, or a value inside each of its cells. With no column, a constant."""

    place: int | None
    path: Sequence[str] = ()
    constant: str = ""

    def of(self, columns: Sequence[Column], count: int) -> Column:
        if self.place is None:
            return [self.constant] * count
        column = columns[self.place]
        for name in self.path:
            column = [_field_of(cell, name) for cell in column]
        return column


def parse_map(rules: Iterable[str]) -> dict[str, str]:
    """The source of each target, from the values of `--map`."""
    sources: dict[str, str] = {}
    for rule in rules:
        target, _, source = map(str.strip, rule.partition("="))
        known = target in (*REQUIRED, PROPERTIES) or target.removeprefix(_PREFIX) not in (
            target,
            "",
        )
        if not (known and source):
            raise InvalidInput(
                f"--map takes FIELD=SOURCE, not {rule!r:.80}. The field is one of "
                f"{', '.join(REQUIRED)}, {PROPERTIES} or {_PREFIX}NAME."
            )
        if target == "transaction_id" and _CONSTANT.fullmatch(source):
            raise InvalidInput("With a constant transaction_id, only the first row would count.")
        if sources.setdefault(target, source) != source:
            raise InvalidInput(f"--map names two sources for {target}. Keep one.")
    return sources


class Layout:
    """Whatever is not one of the event's own fields is a property, so that nothing is dropped."""

    def __init__(self, names: Sequence[str], sources: Mapping[str, str], *, typed: bool) -> None:
        """In `typed` names, as a table's columns have, capitals may be only style."""
        self.names = names
        self._sources = sources
        self._spellings = list(map(_spelling, names))
        found = {target: self._find(source) for target, source in sources.items()}
        taken = {pick.place for pick in found.values() if pick and not pick.path}
        for field in (*REQUIRED, PROPERTIES, MATCHED):
            if field not in found:
                place = self._place_of(field)
                found[field] = None if place is None or place in taken else Pick(place)
                taken.add(place)
        #: The targets that have no source here.
        self.missing = [target for target in (*REQUIRED, *sources) if not found[target]]
        self.is_export = found.pop(MATCHED) is not None
        picks = {target: pick for target, pick in found.items() if pick}
        self.fields = {
            field: picks.pop(field) for field in (*REQUIRED, PROPERTIES) if field in picks
        }

        if _FROM_THE_FEED.issubset(names):
            taken.update(map(names.index, _FROM_THE_FEED))
        times = self._place_of("timestamp")
        styled = typed and times is not None and not names[times].islower()
        self.properties: list[tuple[str, Pick]] = [
            (_property_name(name or f"column_{place + 1}", styled), Pick(place))
            for place, name in enumerate(names)
            if place not in taken
        ]
        self.properties += [(target.removeprefix(_PREFIX), pick) for target, pick in picks.items()]

    @property
    def is_complete(self) -> bool:
        return all(field in self.fields for field in REQUIRED)

    def check_header(self) -> None:
        """Every row has the same columns, so a fault in them stops the import."""
        if self.missing:
            raise InvalidInput(self.advice("file", "column"))
        own = [name for name in self._spellings if name in map(_spelling, self.fields)]
        for names in (own, [name for name, _ in self.properties]):
            if len(set(names)) < len(names):
                twice = next(name for place, name in enumerate(names) if name in names[:place])
                raise InvalidInput(f"The header has two columns called {twice!r:.60}. Rename one.")

    def advice(self, whole: str, part: str) -> str:
        """What is missing, and the options that would supply it."""
        missing = list(dict.fromkeys(self.missing))
        has = ", ".join(name[:40] for name in self.names[:30] if name) or "none"
        if named := [self._sources[target] for target in missing if target in self._sources]:
            return (
                f"The {whole} has no {part} {named[0]}, which --map names. It has {has}. "
                "To give every row the same value, quote it: --map \"event_type='api_call'\"."
            )
        options = " ".join(f"--map {field}={self._likely(field) or 'NAME'}" for field in missing)
        return (
            f"The {whole} has no {part} {' or '.join(missing)}. It has {has}. "
            f"Say which to use, as in {options}."
        )

    def _likely(self, field: str) -> str | None:
        for name, spelling in zip(self.names, self._spellings, strict=True):
            if re.fullmatch(_LOOKS_LIKE[field], spelling):
                return f'"{name}"' if " " in name else name
        return None

    def _find(self, source: str) -> Pick | None:
        if constant := _CONSTANT.fullmatch(source):
            return Pick(None, constant=constant[2])
        parts = source.split(".")
        for end in range(len(parts), 0, -1):  # A column's own name may hold dots.
            if (place := self._place_of(".".join(parts[:end]))) is not None:
                return Pick(place, parts[end:])
        return None

    def _place_of(self, name: str) -> int | None:
        if name in self.names:
            return self.names.index(name)
        spelling = _spelling(name)
        return self._spellings.index(spelling) if spelling in self._spellings else None


def _spelling(name: str) -> str:
    return re.sub(r"[\W_]", "", name).lower()


def _property_name(name: str, styled: bool) -> str:
    """Beside `Timestamp`, the capital of `Region` is only style. That of `inputTokens` is not."""
    if name.lower().startswith(_PREFIX):
        name = name[len(_PREFIX) :] or name
    plain = name.isupper() or name[1:].islower() or name.istitle()
    return name.lower() if styled and plain else name


def _field_of(cell: object, name: str) -> object:
    if isinstance(cell, str):
        with suppress(InvalidInput):
            cell = _object.parse(cell.encode())
    return cell.get(name) if isinstance(cell, dict) else None
