"""The tables on Redis. Each call is atomic by itself, and nothing can be rolled back."""

from typing import NoReturn

from onceward._base.errors import ConfigurationError
from onceward._store.cipher import Cipher
from onceward._store.encrypted_keys import encrypted_keys
from onceward._store.redis.activity import RedisActivity
from onceward._store.redis.contents import RedisContents
from onceward._store.redis.keys import RedisKeys
from onceward._store.redis.rows import RedisRows
from onceward._store.redis.scripts import Script
from onceward._store.redis.shards import FORMAT_VERSION, Shards

_READ_CLOCK = Script("read_clock", using=("now",))
_SET_CLOCK = Script("set_clock")


def _refuse(what: str) -> NoReturn:
    raise ConfigurationError(
        f"A Redis store holds idempotency keys only. For {what}, use a sqlite:/// or "
        "postgresql:// store."
    )


class _Missing:
    """A table that Redis does not have."""

    def __init__(self, what: str) -> None:
        self._what = what

    def __get__(self, instance: object, owner: type) -> NoReturn:
        _refuse(self._what)


class RedisTransaction:
    events = _Missing("events")
    customers = _Missing("customers and aliases")
    resources = _Missing("resources and uniqueness keys")
    tokens = _Missing("API tokens")
    dead_letters = _Missing("dead letters")
    consumers = _Missing("consumers of the feed")
    jobs = _Missing("jobs")
    id_rows = _Missing("events")

    def __init__(self, shards: Shards, cipher: Cipher) -> None:
        self.cipher = cipher
        self._shards = shards
        self._now: int | None = None
        self.keys = encrypted_keys(RedisKeys(shards), cipher)

    @property
    def activity(self) -> RedisActivity:
        return RedisActivity(self._shards)

    @property
    def contents(self) -> RedisContents:
        return RedisContents(self._shards, self.cipher)

    @property
    def rows(self) -> RedisRows:
        return RedisRows(self._shards)

    @property
    def now(self) -> int:
        if self._now is None:
            self._now = int(self._shards.call(_READ_CLOCK, self._shards.all[0])[0])
        return self._now

    def set_clock(self, offset_ms: int, frozen_at: int | None) -> None:
        self._shards.call_all(_SET_CLOCK, offset_ms, "" if frozen_at is None else frozen_at)
        self._now = None

    def clock_setting(self) -> tuple[int, int | None]:
        _, offset_ms, frozen_at = self._shards.call(_READ_CLOCK, self._shards.all[0])
        return int(offset_ms or 0), int(frozen_at) if frozen_at else None

    def schema_version(self) -> int:
        return FORMAT_VERSION

    def savepoint(self) -> NoReturn:
        _refuse("work in one transaction with its key")
