"""What the readers of every format give: a batch, and the rows that did not get into it."""

from collections.abc import Sequence
from typing import NamedTuple

from onceward._base.errors import InvalidInput
from onceward._core.events.batch import Batch
from onceward._core.events.model import Event
from onceward._integrations.files.timestamps import Timestamps


class Refusal(NamedTuple):
    line: int
    cause: str


class Parsed(NamedTuple):
    """Events whose fields are checked, but for the meaning of their timestamps."""

    events: list[Event]
    lines: Sequence[int]
    refusals: list[Refusal]


class Rows(NamedTuple):
    batch: Batch
    #: The line on which each event of the batch begins.
    lines: Sequence[int]
    refusals: list[Refusal]


def rows_of(parsed: Parsed, timestamps: Timestamps) -> Rows:
    events, lines, refusals = parsed
    try:
        return Rows(Batch(events), lines, refusals)
    except InvalidInput:
        pass
    kept, kept_lines = [], []
    for event, line in zip(events, lines, strict=True):
        try:
            event.timestamp = timestamps.standard(event.timestamp)
        except InvalidInput as fault:
            refusals.append(Refusal(line, f"The timestamp {event.timestamp[:60]!r} {fault}"))
        else:
            kept.append(event)
            kept_lines.append(line)
    return Rows(Batch(kept), kept_lines, refusals)
