"""Pages of keys: unknown ones, then running ones, then finished ones, each newest first."""

import re
import time
from collections.abc import AsyncIterator
from datetime import datetime
from fnmatch import fnmatchcase
from functools import partial
from typing import get_args

from msgspec import Struct

from onceward._base.errors import InvalidInput
from onceward._base.times import to_ms
from onceward._core.admin.key_records import Key, key_of
from onceward._core.keys.details import note_tag
from onceward._core.mechanism import Page, check_text
from onceward._store.contract import Transaction
from onceward._store.store import Store
from onceward._store.tables.keys import NEWEST, KeyFilter, KeyRow, KeyScan, Position, Scanned

#: In the order of a list.
STATES: tuple[KeyFilter, ...] = ("unknown", "running", "failed", "done")

_CURSOR = re.compile(
    rf"({'|'.join(get_args(KeyFilter))})\.(\d{{1,19}})\.((?:[0-9a-f]{{2}}){{,16}})"
)
_MAX_TEXT_LENGTH = 2000
_ROWS_PER_SCAN = 200


class KeyQuery(Struct, kw_only=True):
    state: KeyFilter | None = None
    operation: str | None = None
    since: datetime | None = None
    until: datetime | None = None
    text: str | None = None

    def __post_init__(self) -> None:
        if self.state is not None:
            check_state(self.state)
        for name, text in (("operation", self.operation), ("text", self.text)):
            if text is not None:
                check_text(name, text, _MAX_TEXT_LENGTH)
        for name, moment in (("since", self.since), ("until", self.until)):
            if moment is not None and not (isinstance(moment, datetime) and moment.tzinfo):
                raise InvalidInput(f"{name} must be a datetime with a time zone, not {moment!r}.")

    def scan(self, org: str, state: KeyFilter, below: Position, limit: int) -> KeyScan:
        since = max(to_ms(self.since), 0) if self.since else 0
        until = max(to_ms(self.until), 0) if self.until else NEWEST[0]
        return KeyScan(org, state, limit, below, since, until, self._needles())

    def admits(self, key: Key) -> bool:
        if self.operation and not self._names(key.operation or "", key.over_http):
            return False
        return not self.text or (
            key.key.startswith(self.text)
            or self.text in (key.request_id, key.caller, *key.notes.values())
        )

    def _names(self, operation: str, over_http: bool) -> bool:
        """Only * is special, since paths hold brackets and question marks of their own."""
        pattern = re.sub(r"[?[]", r"[\g<0>]", self.operation or "")
        path = operation.partition(" ")[2] if over_http else operation
        return fnmatchcase(operation, pattern) or fnmatchcase(path, pattern)

    def _needles(self) -> list[bytes]:
        if self.text:
            return [self.text.encode(), note_tag(self.text)]
        longest = max(re.split(r"[* ]", self.operation or ""), key=len)
        return [longest.encode()] if longest else []


def check_state(state: KeyFilter) -> KeyFilter:
    if state not in STATES:
        raise InvalidInput(f"state is one of {', '.join(STATES)}, not {state!r:.40}.")
    return state


async def page_of_keys(
    store: Store, org: str, query: KeyQuery, after: str | None, limit: int, seconds: float | None
) -> Page[Key]:
    """With `seconds`, a page may end early, and its cursor says where the look stopped."""
    deadline = None if seconds is None else time.monotonic() + seconds
    found: dict[bytes, Key] = {}  # A key may move on between two reads.
    last = None
    async for cursor, row in scan_keys(store, org, query, after, limit + 1):
        if row is None:
            if deadline and time.monotonic() > deadline:
                return Page(found.values(), cursor)
        elif query.admits(key := key_of(row)):
            if len(found) == limit:
                return Page(found.values(), last)
            found[row.id], last = key, cursor
    return Page(found.values())


async def scan_keys(
    store: Store, org: str, query: KeyQuery, after: str | None = None, wanted: int = _ROWS_PER_SCAN
) -> AsyncIterator[tuple[str, KeyRow | None]]:
    """Rows that may match, each with its cursor. Between two reads comes a cursor alone."""
    states = (query.state,) if query.state else STATES
    first, below = _read_cursor(after, states)
    if query.text or query.operation:
        wanted = max(wanted, _ROWS_PER_SCAN)
    for state in states[states.index(first) :]:
        position: Position | None = below if state == first else NEWEST
        while position:
            scanned = await store.read(partial(_browse, query.scan(org, state, position, wanted)))
            for at, row in scanned.rows:
                yield _cursor(state, at), row
            if position := scanned.next:
                yield _cursor(state, position), None


def _browse(scan: KeyScan, tx: Transaction) -> Scanned:
    return tx.keys.browse(scan)


def _cursor(state: KeyFilter, position: Position) -> str:
    return f"{state}.{position[0]}.{position[1].hex()}"


def _read_cursor(cursor: str | None, states: tuple[KeyFilter, ...]) -> tuple[KeyFilter, Position]:
    if not cursor:
        return states[0], NEWEST
    match = _CURSOR.fullmatch(cursor) if isinstance(cursor, str) else None
    for state in states:
        if match and match[1] == state and int(match[2]) <= NEWEST[0]:
            return state, (int(match[2]), bytes.fromhex(match[3]))
    raise InvalidInput("The cursor is not one of ours. Pass it exactly as a reply gave it.")
