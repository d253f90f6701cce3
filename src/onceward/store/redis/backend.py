"""A Redis store, opened on first use."""

from collections.abc import Callable
from typing import TypeVar

from onceward.forking import around_fork
from onceward.store.contract import Mode, Transaction
from onceward.store.redis.settings import read_url
from onceward.store.redis.shards import Shards
from onceward.store.redis.transaction import RedisTransaction

R = TypeVar("R")


class RedisBackend:
    single_writer = False
    keys_only = True

    def __init__(self, url: str) -> None:
        self._settings = read_url(url)
        self.location = self._settings.location
        self._shards: Shards | None = None
        # redis-py shuts a socket down only in the process that opened it, so the parent's survive.
        around_fork(in_child=self.close)

    def run(self, mode: Mode, work: Callable[[Transaction], R]) -> R:
        if (shards := self._shards) is None:
            shards = self._shards = Shards(self._settings)
        return work(RedisTransaction(shards))

    def close(self) -> None:
        shards, self._shards = self._shards, None
        if shards:
            shards.close()
