"""What a copy keeps in each of its two stores, so that it can go on and cannot be mixed up."""

from collections.abc import Callable
from typing import Any, TypeVar

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from onceward._core.admin.copy_rows import CopyFailed, run
from onceward._store.contract import Backend, Mode, Transaction

R = TypeVar("R")


class Memo(Struct, frozen=True):
    #: The same in both stores, and in every run of one copy. Empty if there is no copy.
    copy: str = ""
    #: Differs in each run. The newest run has the stores, and any other stops at its next write.
    run: str = ""
    #: The other store's location.
    other: str = ""
    #: How many pages the target has taken. The source has forgotten the changes that were in them.
    writes: int = 0
    is_source: bool = False
    #: In the source: it is closed for good. In the target: it has been opened.
    done: bool = False
    #: How many tables have been scanned, and where the next one's scan goes on.
    scanned: int = 0
    after: Any = None
    #: When the lease of each running key and job ends.
    running: dict[bytes | str, int] = {}


class Side:
    """One of the two stores, with its memo as we last saw it."""

    def __init__(self, store: Backend) -> None:
        self.store = store
        self._stored = run(store, Mode.READ, lambda tx: tx.rows.memo())
        self.memo = Memo(**msgspec.msgpack.decode(self._stored)) if self._stored else Memo()

    def read(self, work: Callable[[Transaction], R]) -> R:
        """For what another run may have taken away."""

        def checked(tx: Transaction) -> R:
            self._require(tx.rows.memo() == self._stored)
            return work(tx)

        return run(self.store, Mode.READ, checked)

    def save(self, memo: Memo, work: Callable[[Transaction], object] = lambda tx: None) -> None:
        """Replace the memo, in one transaction with the work."""
        stored = msgspec.msgpack.encode(memo)

        def write(tx: Transaction) -> None:
            self._require(tx.rows.swap_memo(self._stored, stored))
            work(tx)

        run(self.store, Mode.ALONE, write)
        self.memo, self._stored = memo, stored

    def change(self, **fields: Any) -> None:
        self.save(replace(self.memo, **fields))

    def _require(self, is_ours: bool) -> None:
        if not is_ours:
            raise CopyFailed(
                f"Another `onceward copy` has taken over {self.store.location}, or that store has "
                "lost its latest writes."
            )
