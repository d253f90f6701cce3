"""Moves everything that a store remembers to another, while the first is in use.

The source notes which rows change. Every row is carried once, and then the changed ones again,
until few are left. The source is closed, those few are carried, and only then is the target opened.
So the two never both take work.
"""

import secrets
import time
from collections import Counter
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from msgspec.structs import replace

from onceward._base.errors import ConfigurationError, StoreUnavailable
from onceward._core.admin.copy_memos import Memo, Side
from onceward._core.admin.copy_rows import CopyFailed, Page, carry, pages_of, run
from onceward._store.contract import Backend, FullBackend, Mode, Seal, Transaction
from onceward._store.key_register import check_keys
from onceward._store.tables.rows import CHUNKS, JOBS, KEY_TABLES, KEYS, PAGE_ROWS, TABLES, Table

#: The last pass begins once a pass over the changes is this quick.
_SHORT_PASS_SECONDS = 1.0
_POLL_SECONDS = 0.05
#: Leases and expiries are carried as times, so the two clocks must agree.
_MOST_SKEW_MS = 5000
#: Counting a larger table would keep the source closed for too long.
_MOST_COUNTED = 200_000


class Copied(NamedTuple):
    #: How many of each kind this run wrote and read back. One that changed counts again.
    records: dict[str, int]
    #: How long neither store took new work.
    closed_seconds: float = 0.0
    #: Keys and jobs that were still running, whose outcomes the target will not learn.
    abandoned: int = 0


class Copy:
    """Both stores must have been opened with `past_seal`. `report` is told of each step."""

    def __init__(
        self, source: Backend, target: Backend, *, keys_only: bool, report: Callable[[str], object]
    ) -> None:
        if source.location == target.location:
            raise ConfigurationError("--store and --to name the same store.")
        self._source, self._target = Side(source), Side(target)
        self._keys_only = keys_only
        self._report = report
        both_full = isinstance(source, FullBackend) and isinstance(target, FullBackend)
        self._tables = TABLES if both_full else KEY_TABLES
        self._records: Counter[str] = Counter()
        self._running: dict[bytes | str, int] = {}

    def run(self, wait_seconds: float, *, force: bool) -> Copied:
        source, target = self._source, self._target
        resumed = source.memo.is_source and source.memo.copy == target.memo.copy
        closed_seconds = 0.0
        if not (resumed and source.memo.done):
            self._begin(resumed)
            self._scan()
            while self._catch_up() > _SHORT_PASS_SECONDS:
                self._report("Catching up with what changed meanwhile.")
            closed_at = time.monotonic()
            self._close_source(wait_seconds, force)
            self._open_target()
            closed_seconds = time.monotonic() - closed_at
        elif not target.memo.done:
            self._open_target()
        return Copied(dict(self._records), closed_seconds, len(self._running))

    def _begin(self, resumed: bool) -> None:
        source, target = self._source, self._target
        _check_not_moved(source)
        self._check_nothing_is_left_out()
        run(source.store, Mode.READ, check_keys)
        if not resumed:
            self._check_target_is_empty()
        elif target.memo.writes < source.memo.writes:
            raise CopyFailed(
                f"{target.store.location} has lost some of what was copied to it, as in a failover "
                "or a restore. Copy to a new store."
            )
        self._match_clocks()
        copy, this_run = source.memo.copy if resumed else secrets.token_hex(), secrets.token_hex()
        progress = target.memo if resumed else Memo(copy)
        target.save(replace(progress, run=this_run, other=source.store.location))
        source.save(Memo(copy, this_run, target.store.location, progress.writes, is_source=True))
        if source.store.current_seal():  # An earlier run was killed in its last pass.
            source.store.seal(None)
        source.store.track_changes(on=True)
        self._running = dict(target.memo.running)
        note = f"This store is being filled from {source.store.location}. Retry once that is done."
        target.store.seal(Seal(note))

    def _check_nothing_is_left_out(self) -> None:
        source = self._source.store
        for store in (source, self._target.store):
            if run(store, Mode.READ, lambda tx: tx.rows.has_newer_schema()):
                raise ConfigurationError(
                    f"A newer release has used {store.location}. Copy with that release."
                )
        if self._keys_only or not isinstance(source, FullBackend):
            return
        if left := _kinds_held(source, [table for table in TABLES if table not in self._tables]):
            raise ConfigurationError(
                f"{self._target.store.location} can hold only idempotency keys, but the source "
                f"also has {left}. To leave those behind, pass --keys-only."
            )

    def _check_target_is_empty(self) -> None:
        target = self._target.store
        held = _kinds_held(target, [*(TABLES if isinstance(target, FullBackend) else KEY_TABLES)])
        if held or self._target.memo.is_source:
            raise ConfigurationError(
                f"{target.location} already holds {held or 'a store that has moved'}. Copy to a "
                "new store, and start nothing on it until the copy is done."
            )

    def _match_clocks(self) -> None:
        source, target = self._source.store, self._target.store
        setting = run(source, Mode.READ, lambda tx: tx.clock_setting())
        run(target, Mode.ALONE, lambda tx: tx.set_clock(*setting))
        before, at, after = (_now(store) for store in (source, target, source))
        if (skew := max(before - at, at - after)) > _MOST_SKEW_MS:
            raise ConfigurationError(
                f"The two stores' clocks differ by {skew / 1000:,.0f} seconds, so leases and "
                "expiries would move. Set them right first."
            )

    def _scan(self) -> None:
        """The memo moves past a page with the next write, by when that page has been checked."""
        memo = self._target.memo
        after = memo.after
        for number, table in enumerate(self._tables[memo.scanned :], memo.scanned):
            while True:
                keys, next = run(self._source.store, Mode.READ, partial(_scan, table, after))
                for page in pages_of(self._source.store, table, keys):
                    self._carry(page, scanned=number, after=after)
                if (after := next) is None:
                    break
        self._target.change(scanned=len(self._tables), after=None)

    def _catch_up(self) -> float:
        """Carry the rows that have changed. Says how many seconds that took."""
        source, began = self._source, time.monotonic()
        for table in self._tables:
            while changed := source.read(partial(_changed, table)):
                entries, keys = zip(*changed, strict=True)
                for page in pages_of(source.store, table, keys):
                    self._carry(page)
                memo = replace(source.memo, writes=self._target.memo.writes)
                source.save(memo, partial(_forget_changes, table, entries))
                if len(changed) < PAGE_ROWS:
                    break
        return time.monotonic() - began

    def _carry(self, page: Page, **progress: Any) -> None:
        if page.table in (KEYS, JOBS):
            running = self._running | dict.fromkeys((id for (id,) in page.keys), 0) | _leases(page)
            self._running = {id: until for id, until in running.items() if until > page.now}
        target = self._target
        memo = replace(
            target.memo, writes=target.memo.writes + 1, running=self._running, **progress
        )
        kind = _kind(page.table)
        self._records[kind] += carry(page, target.store, partial(target.save, memo))
        self._report(f"Copied {self._records[kind]:,} {kind} so far.")

    def _close_source(self, wait_seconds: float, force: bool) -> None:
        source, target = self._source, self._target
        note = f"This store has moved to {target.store.location}. Restart with that as its URL."
        source.save(source.memo)  # It fails if the copy was cancelled.
        try:
            source.store.seal(Seal(note, draining=True))
            deadline = time.monotonic() + wait_seconds
            while self._count_running() and time.monotonic() < deadline:
                self._report(f"Waiting for {len(self._running):,} running keys and jobs.")
                time.sleep(_POLL_SECONDS)
            source.store.seal(Seal(note))
            if self._count_running() and not force:
                raise CopyFailed(
                    f"{len(self._running):,} keys or jobs were still running after "
                    f"{wait_seconds:g} seconds, so the source is open again. Run this again with "
                    "a longer --wait, or with --force to treat them as crashed."
                )
            self._check_nothing_is_left_out()
            self._check_counts()
            source.change(done=True)
        except BaseException:
            self._reopen_source()
            raise

    def _reopen_source(self) -> None:
        try:
            self._source.change(run="")  # It fails if the source is no longer ours to open.
            self._source.store.seal(None)
        except StoreUnavailable as error:
            raise CopyFailed(
                f"{error} The source may stay closed until you run this again, or with --cancel."
            ) from error

    def _count_running(self) -> int:
        self._catch_up()
        now = _now(self._source.store)
        self._running = {id: until for id, until in self._running.items() if until > now}
        return len(self._running)

    def _check_counts(self) -> None:
        def count(tx: Transaction) -> list[int | None]:
            return [tx.rows.count(table, _MOST_COUNTED) for table in self._tables]

        counts = (run(side.store, Mode.READ, count) for side in (self._source, self._target))
        for table, wanted, found in zip(self._tables, *counts, strict=True):
            if None not in (wanted, found) and wanted != found:
                raise CopyFailed(
                    f"The source has {wanted:,} rows of {table.name} and the target {found:,}, so "
                    "something else has changed one of them. The source is open again. Copy it to "
                    "a new store."
                )

    def _open_target(self) -> None:
        numbered = [table for table in self._tables if table.numbered]
        lasts = run(self._source.store, Mode.READ, lambda tx: [*map(tx.rows.last_number, numbered)])
        target = self._target
        if target.store.current_seal():
            target.save(target.memo, lambda tx: [*map(tx.rows.skip_numbers, numbered, lasts)])
            target.store.seal(None)
        target.change(done=True, running={})


def cancel(store: Backend) -> None:
    """Leave the source of an unfinished copy as it was before."""
    source = Side(store)
    _check_not_moved(source)
    source.save(Memo())
    if store.current_seal():
        store.seal(None)
    store.track_changes(on=False)


def _check_not_moved(source: Side) -> None:
    memo, location = source.memo, source.store.location
    if memo.is_source and memo.done:
        raise ConfigurationError(f"{location} has moved to {memo.other}, and stays closed.")
    if memo.copy and not memo.is_source and source.store.current_seal():
        raise ConfigurationError(f"{location} is an unfinished copy of {memo.other}.")


def _kinds_held(store: Backend, tables: list[Table]) -> str:
    held = []
    for table in tables:
        keys, after = run(store, Mode.READ, partial(_scan, table, None))
        while after and not keys:
            keys, after = run(store, Mode.READ, partial(_scan, table, after))
        held += [_kind(table)] if keys else []
    return ", ".join(held)


def _leases(page: Page) -> dict[bytes | str, int]:
    column = page.table.columns.index
    if page.table is KEYS:
        until = column("lease_until")
        return {row[0]: row[until] for row in page.rows if row[until]}
    status, until = column("status"), column("due_at")
    return {row[0]: row[until] or 0 for row in page.rows if row[status] == "processing"}


def _kind(table: Table) -> str:
    return "events" if table is CHUNKS else table.name.replace("_", " ")


def _now(store: Backend) -> int:
    return run(store, Mode.READ, lambda tx: tx.now)


def _scan(table: Table, after: Any, tx: Transaction) -> tuple[list[Any], Any]:
    return tx.rows.scan(table, after)


def _changed(table: Table, tx: Transaction) -> list[tuple[Any, Any]]:
    return tx.rows.changed(table)


def _forget_changes(table: Table, entries: tuple[Any, ...], tx: Transaction) -> None:
    tx.rows.forget_changes(table, entries)
