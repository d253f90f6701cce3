"""The index of event ids, spread over the workers of a Citus cluster by distribution.sql."""

from collections.abc import Container, Iterable, Iterator, Sequence
from struct import Struct

from onceward._store.postgres.arrays import array_of, nullable_array_of, uuids_of
from onceward._store.postgres.sql import Sql

_REMEMBER = """
SELECT onceward.remember_ids($1::integer, $2::text, $3::text, $4::text, $5::bigint, $6::bigint)
"""
_LOCATE = "SELECT onceward.locate_ids($1::integer, $2::text, $3::bigint)"
_FORGET = "SELECT onceward.forget_ids($1::integer, $2::text, $3::bigint)"
_LOCATE_UNMOVED = """
SELECT uuid_send(wanted), chunk FROM unnest($1::text::uuid[]) wanted, LATERAL (
    SELECT chunk FROM onceward.event_ids_unmoved WHERE hash = wanted AND expires_at > $2 OFFSET 0
) found
"""

# Where only one worker was written to, Citus would commit there and then here, and a crash between
# the two would keep ids whose events are lost. A write to a local table that it manages, even of no
# row, makes it prepare first.
_COMMIT_IN_TWO_PHASES = "DELETE FROM onceward.event_id_layout WHERE parts IS NULL"

_HASH, _HASH_AND_CHUNK = Struct("16s"), Struct(">16sq")


class EventIdParts:
    """While ids are `moving`, the table that held them is read first, and never written."""

    def __init__(self, sql: Sql, *, moving: bool) -> None:
        self._sql = sql
        self._moving = moving
        self._parts: list[int] = sql.value("SELECT parts FROM onceward.event_id_layout")
        self._may_be_in_doubt = True

    def remember(
        self,
        hashes: Sequence[bytes],
        chunks: Sequence[int],
        late_expiries: Sequence[int | None],
        expires_at: int,
        now: int,
    ) -> list[bytes]:
        unmoved = self._unmoved(hashes, now)
        known = list(unmoved)
        self._sql.change(_COMMIT_IN_TWO_PHASES)
        for part, places in self._by_part(hashes, unmoved):
            offered = (
                uuids_of([hashes[place] for place in places]),
                array_of([chunks[place] for place in places]),
                nullable_array_of(late_expiries and [late_expiries[place] for place in places]),
            )
            found = self._sql.value(_REMEMBER, part, *offered, expires_at, now) or b""
            known += [hash for (hash,) in _HASH.iter_unpack(found)]
        return known

    def locate(self, hashes: Iterable[bytes], now: int) -> list[tuple[bytes, int]]:
        wanted = list(hashes)
        unmoved = self._unmoved(wanted, now)
        located = list(unmoved.items())
        for part, places in self._by_part(wanted, unmoved):
            its = uuids_of([wanted[place] for place in places])
            located += _HASH_AND_CHUNK.iter_unpack(self._sql.value(_LOCATE, part, its, now) or b"")
        return located

    def forget(self, hashes: Iterable[bytes], expired_by: int) -> None:
        due = list(hashes)
        for part, places in self._by_part(due, {}):
            self._sql.rows(_FORGET, part, uuids_of([due[place] for place in places]), expired_by)

    def _unmoved(self, hashes: Sequence[bytes], now: int) -> dict[bytes, int]:
        return dict(self._sql.rows(_LOCATE_UNMOVED, uuids_of(hashes), now)) if self._moving else {}

    def _by_part(
        self, hashes: Sequence[bytes], skipped: Container[bytes]
    ) -> Iterator[tuple[int, list[int]]]:
        """Each part with the places of its hashes, in one order so that writers cannot deadlock."""
        # A crash leaves prepared transactions, which hide their ids and hold their locks. Citus
        # settles those only once a minute, so we do on a new connection and after a failure.
        if self._may_be_in_doubt:
            self._sql.rows("SELECT recover_prepared_transactions()")
        self._may_be_in_doubt = True
        count = len(self._parts)
        places: list[list[int]] = [[] for _ in self._parts]
        for place, hash in enumerate(hashes):
            if hash not in skipped:
                places[hash[0] * count >> 8].append(place)
        yield from ((part, its) for part, its in zip(self._parts, places, strict=True) if its)
        self._may_be_in_doubt = False
