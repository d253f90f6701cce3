"""Carries a page of rows from one store to another, and checks that they arrived."""

from collections.abc import Callable, Iterator, Sequence
from datetime import datetime
from functools import partial
from typing import NamedTuple, TypeVar

import msgspec
from msgspec import Struct

from onceward._base.errors import OncewardError
from onceward._base.times import from_ms, to_ms
from onceward._core.events.window import ID_LIFE_MS
from onceward._store.contract import Backend, Mode, Transaction, Transient
from onceward._store.event_storage import ChunkCodec, hash_ids
from onceward._store.tables.rows import CHUNKS, PAGE_ROWS, ChunkIds, Key, Row, Table

R = TypeVar("R")

#: A page ends with the row that takes it past this. Chunks of this size hold some 40,000 events.
_PAGE_BYTES = 1024 * 1024
#: Events can compress to a few bytes each, so a chunk counts as at least this.
_LEAST_CHUNK_BYTES = 2048
_RETRIES = range(4)


class CopyFailed(OncewardError):
    pass


class Page(NamedTuple):
    table: Table
    keys: Sequence[Key]
    #: A key with no row here is deleted from the target.
    rows: list[Row]
    #: The source's time, once the rows had been read.
    now: int


class _Event(Struct, gc=False):
    transaction_id: str
    timestamp: datetime


_decode_events = msgspec.json.Decoder(list[_Event]).decode


def run(store: Backend, mode: Mode, work: Callable[[Transaction], R]) -> R:
    for _ in _RETRIES:
        try:
            return store.run(mode, work)
        except Transient:
            continue
    return store.run(mode, work)


def pages_of(source: Backend, table: Table, keys: Sequence[Key]) -> Iterator[Page]:
    """The rows of these keys as they are now, within a bound of bytes at a time."""

    def read(keys: Sequence[Key], tx: Transaction) -> Page:
        return Page(table, keys, tx.rows.get(table, keys), tx.now)

    distinct = list(dict.fromkeys(keys))
    sizes = run(source, Mode.READ, lambda tx: tx.rows.sizes(table, distinct)) if keys else []
    start = total = 0
    for end, size in enumerate(sizes, 1):
        total += max(size, _LEAST_CHUNK_BYTES) if table is CHUNKS else size
        if total >= _PAGE_BYTES or end - start == PAGE_ROWS or end == len(sizes):
            yield run(source, Mode.READ, partial(read, distinct[start:end]))
            start, total = end, 0


def carry(
    page: Page, target: Backend, commit: Callable[[Callable[[Transaction], None]], None]
) -> int:
    """Write a page and read it back. Says how many records it has, counting a chunk's events."""
    table, keys, rows, now = page
    codec = ChunkCodec(target.cipher)
    chunks = [_ids_in(codec, row, now) for row in rows] if table is CHUNKS else []
    ids = [ids for ids, _ in chunks if ids.hashes]

    def write(tx: Transaction) -> None:
        if table is CHUNKS:
            _forget_ids(codec, page, tx)
        tx.rows.put(table, keys, rows)
        if ids:
            tx.id_rows.remember(ids, now)

    def has_arrived(tx: Transaction) -> bool:
        if set(tx.rows.get(table, keys)) != set(rows):
            return False
        chunk_of = {hash: each.chunk for each in ids for hash in each.hashes}
        return not ids or set(tx.id_rows.locate(sorted(chunk_of), now)).issuperset(chunk_of.items())

    commit(write)
    if not run(target, Mode.READ, has_arrived):
        raise CopyFailed(f"{target.location} did not give back the {table.name} written to it.")
    return sum(count for _, count in chunks) if chunks else len(rows)


def _ids_in(codec: ChunkCodec, row: Row, now: int) -> tuple[ChunkIds, int]:
    """A chunk's ids that have not expired, and its number of events."""
    chunk, org, _, accepted_at, sweep_at, packed = row
    events = _decode_events(codec.unpack(org, chunk, packed))
    ids = ChunkIds(chunk, [], accepted_at + ID_LIFE_MS, {})
    if sweep_at is not None:
        hashes = hash_ids(org, [event.transaction_id for event in events])
        accepted = from_ms(accepted_at)
        for hash, event in zip(hashes, events, strict=True):
            if event.timestamp > accepted and (at := to_ms(event.timestamp) + ID_LIFE_MS) > now:
                ids.late[hash] = event.transaction_id, at
        ids.hashes.extend(hashes if ids.expires_at > now else ids.late)
    return ids, len(events)


def _forget_ids(codec: ChunkCodec, page: Page, tx: Transaction) -> None:
    """The source may have swept these chunks since they were last carried."""
    chunks, hashes = [], []
    for chunk, org, _, _, sweep_at, packed in tx.rows.get(CHUNKS, page.keys):
        if sweep_at is not None:
            chunks.append(chunk)
            hashes += codec.hashes_in(org, chunk, packed)
    if chunks:
        tx.id_rows.forget(hashes, chunks, page.now)
