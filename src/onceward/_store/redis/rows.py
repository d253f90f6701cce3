"""Plain rows on Redis. lua/records.lua describes keys, and activity.py changes and counters."""

from collections.abc import Sequence
from typing import Any

import msgspec

from onceward._base.fingerprint import digest
from onceward._store.redis.activity import changes_name, tallies_name
from onceward._store.redis.pipeline import Shard
from onceward._store.redis.records import DONE, FAILED, HEAD, UNFINISHED
from onceward._store.redis.scripts import Script
from onceward._store.redis.shards import FORMAT_VERSION, Shards, or_raise
from onceward._store.tables.rows import CHANGES, KEY_TABLES, KEYS, PAGE_ROWS, Key, Row, Table

_SCAN = Script("scan_rows")
_COMMANDS = Script("commands")
_SWAP_MEMO, _TRACK = (Script(name, replicated=(1,)) for name in ("swap_memo", "track"))
_GET_KEYS = Script("get_keys", using=("now", "records"))
_PUT_KEYS = Script("put_keys", using=("now", "records"), replicated=(1,))
_PUT_CHANGES = Script("put_changes", replicated=(1,))
_NUMBER_ORG = Script("number_org")

#: Redis counts changes within each org. A row's `seq` has a number for the org above these bits.
_PLACE_BITS = 32
_Command = tuple[bytes | str | int, ...]


def track_changes(shards: Shards, on: bool) -> None:
    shards.call_all(_TRACK, int(on), *(f"copy:{table.name}" for table in KEY_TABLES))


class RedisRows:
    def __init__(self, shards: Shards) -> None:
        self._shards = shards
        self._first = shards.all[0]

    def has_newer_schema(self) -> bool:
        return self._shards.version > FORMAT_VERSION

    def memo(self) -> bytes:
        return self._run([("GET", "copy")])[0] or b""

    def swap_memo(self, old: bytes, new: bytes) -> bool:
        return bool(self._shards.call(_SWAP_MEMO, self._first, old, new))

    def scan(self, table: Table, after: Any) -> tuple[list[Key], Any]:
        shards = self._holding(table)
        number, server, cursor = after or (0, b"", b"0")
        server, cursor, *found = self._shards.call(
            _SCAN, shards[number], table.name, server, cursor
        )
        number += cursor == b"0"
        keys = [self._key(table, *fields) for fields in found]
        return keys, (number, server, cursor) if number < len(shards) else None

    def changed(self, table: Table) -> list[tuple[Any, Key]]:
        found: list[tuple[Any, Key]] = []
        for shard in self._holding(table):
            if room := PAGE_ROWS - len(found):
                oldest = "XRANGE", f"copy:{table.name}", "-", "+", "COUNT", room
                for entry, fields in self._run([oldest], shard)[0]:
                    found.append(((shard, entry), self._key(table, *fields)))
        return found

    def forget_changes(self, table: Table, entries: Sequence[Any]) -> None:
        for shard in {shard for shard, _ in entries}:
            its = [entry for holder, entry in entries if holder == shard]
            self._run([("XDEL", f"copy:{table.name}", *its)], shard)

    def sizes(self, table: Table, keys: Sequence[Key]) -> list[int]:
        if table is not KEYS:
            return [0] * len(keys)
        sizes = dict(self._for_keys(_GET_KEYS, [(id, 0) for (id,) in keys]))
        return [sizes.get(id, 0) for (id,) in keys]

    def get(self, table: Table, keys: Sequence[Key]) -> list[Row]:
        if table is KEYS:
            found = self._for_keys(_GET_KEYS, [(id, 1) for (id,) in keys])
            return [_key_row(*each) for each in found]
        return self._get_changes(keys) if table is CHANGES else self._get_tallies(keys)

    def put(self, table: Table, keys: Sequence[Key], rows: Sequence[Row]) -> None:
        if table is KEYS:
            stored = {id: (id, b"", b"") for (id,) in keys} | {row[0]: _stored(row) for row in rows}
            self._for_keys(_PUT_KEYS, list(stored.values()))
        elif table is CHANGES:
            arguments: list[Any] = []
            for org, seq, subject, document in sorted(rows):
                arguments += (
                    f"{org}:{seq}",
                    document,
                    *map(changes_name, (org, org), (None, subject)),
                )
            self._shards.call(_PUT_CHANGES, self._first, *arguments)
        else:
            commands: list[_Command] = [("HDEL", tallies_name(*key[:2]), key[2]) for key in keys]
            for org, bucket, name, amount, expires_at in rows:
                commands.append(("HSET", tallies_name(org, bucket), name, amount))
                if expires_at is not None:
                    commands.append(("ZADD", "tallies-due", expires_at, tallies_name(org, bucket)))
            self._run(commands)

    def count(self, table: Table, at_most: int) -> None:
        return None

    def last_number(self, table: Table) -> int:
        return int(self._run([("HLEN", "copy:orgs")])[0] + 1) << _PLACE_BITS

    def skip_numbers(self, table: Table, last: int) -> None:
        """Changes have their numbers from their places, so the rows' own are done with."""
        self._run([("DEL", "copy:places")])

    def _holding(self, table: Table) -> list[Shard]:
        return self._shards.all if table is KEYS else [self._first]

    def _key(self, table: Table, name: bytes, field: bytes) -> Key:
        """From where a record is: in a hash under a field, or in a list at a place."""
        if table is KEYS:
            return (field,)
        _, org, *bucket = name.decode().split(":", 2)
        if table is CHANGES:
            return org, self._shards.call(_NUMBER_ORG, self._first, org) << _PLACE_BITS | int(field)
        return org, *bucket, field.decode()

    def _get_changes(self, keys: Sequence[Key]) -> list[Row]:
        places = self._run([("HGET", "copy:places", f"{org}:{seq}") for org, seq in keys])
        documents = self._run(
            [
                ("LINDEX", changes_name(org, None), -int(place or seq % 2**_PLACE_BITS))
                for (org, seq), place in zip(keys, places, strict=True)
            ]
        )
        return [
            (*key, digest(msgspec.json.decode(document)["subject"]), document)
            for key, document in zip(keys, documents, strict=True)
            if document
        ]

    def _get_tallies(self, keys: Sequence[Key]) -> list[Row]:
        amounts = self._run([("HGET", tallies_name(*key[:2]), key[2]) for key in keys])
        expiries = self._run([("ZSCORE", "tallies-due", tallies_name(*key[:2])) for key in keys])
        return [
            (*key, int(amount), expiry and int(expiry))
            for key, amount, expiry in zip(keys, amounts, expiries, strict=True)
            if amount is not None
        ]

    def _run(self, commands: Sequence[_Command], shard: Shard | None = None) -> list[Any]:
        arguments = [part for command in commands for part in (len(command), *command)]
        return list(self._shards.call(_COMMANDS, shard or self._first, *arguments))

    def _for_keys(self, script: Script, items: Sequence[Row]) -> list[Any]:
        """Each item opens with its key's id, and goes to that key's shard."""
        by_shard: dict[Shard, list[Any]] = {}
        for item in items:
            by_shard.setdefault(self._shards.of(item[0]), []).extend(item)
        replies = or_raise(self._shards.send(script, list(by_shard.items())))
        return or_raise([answer for reply in replies for answer in reply])


def _key_row(id: bytes, record: bytes, details: bytes) -> Row:
    owner, state, started_at, finished_at, ends_at, *lengths = HEAD.unpack_from(record)
    texts, at = [], HEAD.size
    for length in (lengths[3], *lengths[:3]):
        texts.append(record[at : at + length])
        at += length
    start = id, texts[0].decode(), *texts[1:], owner, details, int(started_at)
    if state == UNFINISHED:
        return *start, int(ends_at), False, None, None, None
    return *start, 0, state == FAILED, int(finished_at), int(ends_at), record[at:]


def _stored(row: Row) -> tuple[bytes, bytes, bytes]:
    id, org, *texts, owner, details, started, lease_until, failed, finished, expiry, outcome = row
    standing = UNFINISHED, started, 0, lease_until
    if outcome is not None:
        standing = FAILED if failed else DONE, started, finished, expiry
    head = HEAD.pack(owner, *standing, *map(len, texts), len(org.encode()))
    return id, b"".join((head, org.encode(), *texts, outcome or b"")), details
