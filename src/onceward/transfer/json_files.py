"""Events from JSON Lines, and from JSON: an array of events, or one object after another."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cache
from itertools import accumulate

from onceward import jsontext
from onceward.errors import InvalidInput
from onceward.events.batch import MAX_BATCH
from onceward.events.model import Event
from onceward.transfer.rows import Refusal, Rows, rows_of
from onceward.transfer.source import MAX_ROW_CHARS, Source
from onceward.transfer.timestamps import Timestamps

_event = jsontext.Reader(Event)

_BETWEEN = b" \t\r\n,[]"


def read_lines(source: Source, timestamps: Timestamps) -> Iterator[Rows]:
    line = 1
    for block in source.blocks(whole_lines=True):
        texts = block.encode().splitlines()
        yield from _decode(texts, range(line, line + len(texts)), timestamps)
        line += len(texts)


def read_document(source: Source, timestamps: Timestamps) -> Iterator[Rows]:
    """No JSON library streams with exact numbers, so the events are cut apart by their brackets."""
    line, rest, open_arrays = 1, b"", 0
    for block in source.blocks(whole_lines=False):
        # The added space makes sure that something is left, so that is always the last match.
        *pieces, (_, _, rest) = _pieces().findall(rest + block.encode() + b" ")
        rest = rest[:-1]
        gaps, texts = [piece[0] for piece in pieces], [piece[1] for piece in pieces]
        breaks = [text.count(b"\n") for piece in pieces for text in piece[:2]]
        *starts, line = accumulate(breaks, initial=line)
        between = b"".join(gaps)
        open_arrays += between.count(b"[") - between.count(b"]")
        yield from _decode(texts, starts[1::2], timestamps)
        if len(rest) > MAX_ROW_CHARS:
            break
    if unread := rest.lstrip(_BETWEEN):
        line += rest.count(b"\n") - unread.count(b"\n")
        raise InvalidInput(
            f"The JSON value on line {line} does not end, is nested past {jsontext.MAX_DEPTH} "
            f"levels or is over {MAX_ROW_CHARS:,} bytes. Nothing after it can be read."
        )
    if open_arrays + rest.count(b"[") != rest.count(b"]"):
        raise InvalidInput("The file ends before its array does, so it may have been cut short.")


@cache
def _pieces() -> re.Pattern[bytes]:
    """Matches the gap before a value and the value, or else all that is left."""
    string = rb'"(?:[^"\\\n]++|\\.)*+"'
    nested = rb"(?!)"
    for _ in range(jsontext.MAX_DEPTH):
        nested = rb'\{(?:[^"{}]++|%b|%b)*+\}' % (string, nested)
    word = rb'[^\s,\[\]{}"]++(?=[\s,\]].)'
    return re.compile(rb"([ \t\r\n,\[\]]*+)(%b|%b|%b)|(.+)" % (nested, string, word), re.DOTALL)


def _decode(texts: list[bytes], lines: Sequence[int], timestamps: Timestamps) -> Iterator[Rows]:
    for start in range(0, len(texts), MAX_BATCH):
        part = slice(start, start + MAX_BATCH)
        yield rows_of(*_events_in(texts[part], lines[part]), timestamps)


def _events_in(
    texts: list[bytes], lines: Sequence[int]
) -> tuple[list[Event], Sequence[int], list[Refusal]]:
    with suppress(ValueError):
        # As an array, which is how the server and the store will see them.
        jsontext.check_depth(b"[%b]" % b"".join(texts))
        return list(map(_event.trusted, texts)), lines, []
    events, kept_lines, refusals = [], [], []
    for text, line in zip(texts, lines, strict=True):
        if text.strip():
            try:
                jsontext.check_depth(b"[%b]" % text)
                events.append(_event.parse(text))
                kept_lines.append(line)
            except InvalidInput as fault:
                refusals.append(Refusal(line, str(fault)))
    return events, kept_lines, refusals
