"""A Redis store, opened on first use."""

from collections.abc import Callable
from typing import TypeVar

from onceward._base.forking import around_fork
from onceward._store.cipher import Cipher
from onceward._store.contract import Backend, Mode, Seal, Transaction
from onceward._store.redis.rows import track_changes
from onceward._store.redis.scripts import Script
from onceward._store.redis.settings import read_url
from onceward._store.redis.shards import Shards
from onceward._store.redis.transaction import RedisTransaction

R = TypeVar("R")

_SEAL, _READ_SEAL = Script("seal", replicated=(1,)), Script("read_seal")


class RedisBackend(Backend):
    def __init__(self, url: str, cipher: Cipher, *, past_seal: bool = False) -> None:
        self.cipher = cipher
        self._settings = read_url(url, past_seal=past_seal)
        self.location = self._settings.location
        self._shards: Shards | None = None
        # redis-py shuts a socket down only in the process that opened it, so the parent's survive.
        around_fork(in_child=self.close)

    def run(self, mode: Mode, work: Callable[[Transaction], R]) -> R:
        return work(RedisTransaction(self._open(), self.cipher))

    def seal(self, seal: Seal | None) -> None:
        self._open().call_all(_SEAL, *((seal.note, int(seal.draining)) if seal else ()))

    def current_seal(self) -> Seal | None:
        """Where sealing was interrupted, the strictest that any shard has."""
        replies = self._open().call_all(_READ_SEAL)
        found = [Seal(note.decode(), draining == b"1") for note, draining in replies if note]
        return min(found, key=lambda seal: seal.draining, default=None)

    def track_changes(self, *, on: bool) -> None:
        track_changes(self._open(), on)

    def close(self) -> None:
        shards, self._shards = self._shards, None
        if shards:
            shards.close()

    def _open(self) -> Shards:
        if (shards := self._shards) is None:
            shards = self._shards = Shards(self._settings)
        return shards
