"""Events from JSON Lines, and from JSON: an array, a wrapped one, or one object after another."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cache, lru_cache
from itertools import accumulate
from typing import Any

from onceward._base import jsontext
from onceward._base.errors import InvalidInput
from onceward._core.events.batch import MAX_BATCH
from onceward._core.events.model import Event
from onceward._integrations.files.layout import PROPERTIES, Layout
from onceward._integrations.files.rows import Parsed, Refusal
from onceward._integrations.files.source import MAX_ROW_CHARS, Source
from onceward._integrations.files.table import Table

_STRING = rb'"(?:[^"\\\n]++|\\.)*+"'
#: How deep the fields beside a wrapped array may be.
_WRAPPER_DEPTH = 8
_NOT_FINITE = re.compile(rb"[:,\[]\s*(NaN|-?Infinity)\b")
_BETWEEN = b" \t\r\n,[]"


class _Plain(Event, forbid_unknown_fields=True, gc=False):
    """An event with nothing to rearrange, which decodes several times as fast."""


_plain = jsontext.Reader(_Plain)
_object = jsontext.Reader[dict[str, Any]](dict[str, Any])


def read_lines(source: Source, sources: Mapping[str, str]) -> Iterator[Parsed]:
    objects, line = _Objects(sources), 1
    for block in source.blocks(whole_lines=True):
        texts = block.encode().splitlines()
        yield from objects.events(texts, range(line, line + len(texts)))
        line += len(texts)


def read_document(source: Source, sources: Mapping[str, str]) -> Iterator[Parsed]:
    """No JSON library streams with exact numbers, so the events are cut apart by their brackets."""
    wrapper = wrapper_of(source.head, sources)
    gap = _gap_in_wrappers(wrapper) if wrapper else rb"[ \t\r\n,\[\]]*+"
    objects, line, rest, open_arrays = _Objects(sources), 1, b"", 0
    if wrapper:  # As if an earlier one had just ended.
        rest = b"]}"
    for block in source.blocks(whole_lines=False):
        # The added space makes sure that something is left, so that is always the last match.
        *pieces, (_, _, rest) = _pieces(gap).findall(rest + block.encode() + b" ")
        rest = rest[:-1]
        gaps, texts = [piece[0] for piece in pieces], [piece[1] for piece in pieces]
        breaks = [text.count(b"\n") for piece in pieces for text in piece[:2]]
        *starts, line = accumulate(breaks, initial=line)
        between = b"".join(gaps)
        open_arrays += between.count(b"[") - between.count(b"]")
        yield from objects.events(texts, starts[1::2])
        if len(rest) > MAX_ROW_CHARS:
            break
    if wrapper and re.fullmatch(gap, rest) and rest.rstrip().endswith(b"}"):
        return
    if unread := rest.lstrip(_BETWEEN):
        line += rest.count(b"\n") - unread.count(b"\n")
        raise InvalidInput(
            f"The JSON value on line {line} does not end, is nested past {jsontext.MAX_DEPTH} "
            f"levels or is over {MAX_ROW_CHARS:,} bytes. Nothing after it can be read."
        )
    if wrapper or open_arrays + rest.count(b"[") != rest.count(b"]"):
        raise InvalidInput("The file ends before its array does, so it may have been cut short.")


def wrapper_of(head: str, sources: Mapping[str, str]) -> bytes | None:
    """In a file such as `{"events": [...]}`, the name of the array, with its quotes."""
    text = head.encode().lstrip()
    name = rb'(%b(?=\s*:\s*\[\s*\{)|"events")' % _STRING
    if not (opening := re.match(_opening(name), text)):
        return None
    if whole := re.match(_nested_object(), text):  # It may be an event that holds an array.
        with suppress(InvalidInput):
            fields = Layout(list(_object.parse(whole[0])), sources, typed=False).fields
            if sum(pick.place is not None for pick in fields.values()) > 1:
                return None
    return opening[1]


def _gap_in_wrappers(name: bytes) -> bytes:
    """Pages of a list may follow one another, each in its wrapper."""
    closing = rb"\](?:\s*,%b)*+\s*\}" % _field()
    return rb"[\s,]*+(?:%b\s*+(?:%b\s*+)?+)*+" % (closing, _opening(re.escape(name)))


def _opening(name: bytes) -> bytes:
    return rb"\{(?:%b,)*?\s*%b\s*:\s*\[" % (_field(), name)


@cache
def _field() -> bytes:
    nested = rb"(?!)"
    for _ in range(_WRAPPER_DEPTH):
        nested = rb'[\[{](?:[^"\[\]{}]++|%b|%b)*+[\]}]' % (_STRING, nested)
    return rb'\s*%b\s*:(?:[^"\[\]{},]++|%b|%b)++' % (_STRING, _STRING, nested)


@cache
def _nested_object() -> bytes:
    nested = rb"(?!)"
    for _ in range(jsontext.MAX_DEPTH):
        nested = rb'\{(?:[^"{}]++|%b|%b)*+\}' % (_STRING, nested)
    return nested


def _pieces(gap: bytes) -> re.Pattern[bytes]:
    """Matches the gap before a value and the value, or else all that is left."""
    word = rb'[^\s,\[\]{}"]++(?=[\s,\]].)'
    return re.compile(rb"(%b)(%b|%b|%b)|(.+)" % (gap, _nested_object(), _STRING, word), re.DOTALL)


class _Objects:
    """Makes events of JSON texts. Those with the same fields are one table."""

    def __init__(self, sources: Mapping[str, str]) -> None:
        self._sources = sources
        self._layout_of = lru_cache(1024)(lambda names: Layout(names, sources, typed=False))

    def events(self, texts: list[bytes], lines: Sequence[int]) -> Iterator[Parsed]:
        for start in range(0, len(texts), MAX_BATCH):
            part = slice(start, start + MAX_BATCH)
            yield self._batch(texts[part], lines[part])

    def _batch(self, texts: list[bytes], lines: Sequence[int]) -> Parsed:
        if not self._sources:
            with suppress(ValueError):
                # As an array, which is how the server and the store will see them.
                jsontext.check_depth(b"[%b]" % b"".join(texts))
                return Parsed(list(map(_plain.trusted, texts)), lines, [])
        # Rows go by their index here, since many may share a line.
        refusals: list[Refusal] = []
        alike: defaultdict[tuple[str, ...], dict[int, Any]] = defaultdict(dict)
        for index, fields in _decoded(texts, refusals):
            alike[tuple(fields)][index] = fields.values()
        events: dict[int, Event] = {}
        for names, rows in alike.items():
            if (layout := self._layout_of(names)).is_complete:
                parsed = Table(layout, list(zip(*rows.values(), strict=True)), list(rows)).events()
                events.update(zip(parsed.lines, parsed.events, strict=True))
                refusals += parsed.refusals
            else:
                advice = layout.advice("row", "field")
                refusals += [Refusal(index, advice) for index in rows]
        order = sorted(events)
        return Parsed(
            [events[index] for index in order],
            [lines[index] for index in order],
            [Refusal(lines[index], cause) for index, cause in refusals],
        )


def _decoded(texts: list[bytes], refusals: list[Refusal]) -> list[tuple[int, dict[str, Any]]]:
    # A field beside the four ends up one level deeper, among the properties, in an array.
    with suppress(ValueError):
        jsontext.check_depth(b"[[%b]]" % b"".join(texts))
        return list(enumerate(map(_object.trusted, texts)))
    objects = []
    for index, text in enumerate(texts):
        if text.strip(b" \t\x1a"):
            try:
                jsontext.check_depth(b"[%b]" % text)
                fields = _object.parse(text)
                others = {name: fields[name] for name in fields if name != PROPERTIES}
                jsontext.check_depth(b"[[%b]]" % jsontext.encode(others))
                objects.append((index, fields))
            except InvalidInput as fault:
                hint = " JSON has no NaN or Infinity." if _NOT_FINITE.search(text) else ""
                refusals.append(Refusal(index, f"{fault}{hint}"))
    return objects
