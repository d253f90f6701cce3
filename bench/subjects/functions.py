"""One function behind each library's decorator, called with new keys or with used ones."""

import asyncio
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from bench.subjects import ORDER, expect, key, large_order

if TYPE_CHECKING:
    from bench.subjects.call import Timer

Guard = Callable[[Callable[..., Any]], Callable[..., Any]]

ENCRYPTION_KEY = "k" * 32
_REPLAYED_KEYS = 200


def onceward(url: str, blocking: bool, *keys: str) -> Guard:
    from onceward import Onceward

    return Onceward(url, encryption_keys=keys).idempotent("charge", key=lambda id, order: id)


def encrypted(url: str, blocking: bool) -> Guard:
    return onceward(url, blocking, ENCRYPTION_KEY)


def justonce(url: str, blocking: bool) -> Guard:
    """It turns on WAL and leaves `synchronous` at FULL.

    Its PostgreSQL store opens a connection for every statement, so it is timed on SQLite only.
    """
    import justonce
    from justonce.stores import SqliteStore

    store = SqliteStore(url.removeprefix("sqlite:///"))
    if blocking:
        return justonce.idempotent(key=lambda id, order: id, engine=justonce.Idempotent(store))
    engine = justonce.AsyncIdempotent(store)
    return justonce.async_idempotent(key=lambda id, order: id, engine=engine)


def idemkit(url: str, blocking: bool) -> Guard:
    """Keyed on the id alone. Unlike us it then does not compare the order, which saves it time."""
    import idemkit

    config = idemkit.MethodConfig(key_fields=["id"], scope=lambda arguments: "bench")
    decorator = idemkit.idempotent_sync if blocking else idemkit.idempotent
    return decorator(backend=idemkit_backend(url), config=config)


def idemkit_backend(url: str) -> Any:
    """Its pool starts full, and sends no reset query when a connection is given back."""
    import idemkit

    if url.startswith("redis"):
        return idemkit.RedisBackend.from_url(url, max_connections=256)

    from concurrent.futures import ThreadPoolExecutor

    from idemkit.backends.postgres import init_pg

    async def no_reset(connection: object) -> None:
        pass

    with ThreadPoolExecutor() as thread:  # This thread may have a running loop.
        thread.submit(asyncio.run, init_pg(url)).result()
    return idemkit.PostgresBackend.from_url(url, min_size=20, max_size=20, reset=no_reset)


_GUARDS = {"onceward": onceward, "encrypted": encrypted, "justonce": justonce, "idemkit": idemkit}


class _Work:
    """The guarded function, and the checks of how often it ran."""

    def __init__(self, replays: bool, large: bool = False) -> None:
        self.replays = replays
        self.order = large_order() if large else ORDER
        self.runs: list[None] = []
        #: These are called before the timing, and again after it.
        self.known = range(_REPLAYED_KEYS if replays else 1)

    def charge(self, id: str, order: dict[str, Any]) -> dict[str, Any]:
        self.runs.append(None)
        return {"charge": id, "amount": order["amount"]}

    def key(self, number: int) -> str:
        return key(number % _REPLAYED_KEYS if self.replays else number + 1)

    def check(self, id: str, receipt: object) -> None:
        if receipt != (wanted := {"charge": id, "amount": ORDER["amount"]}):
            expect("a result", receipt, wanted)

    def check_runs(self, calls: int) -> None:
        expect("runs", len(self.runs), len(self.known) + (0 if self.replays else calls))


def blocking(
    url: str, timer: "Timer", library: str, callers: int, replays: bool, large: bool = False
) -> None:
    work = _Work(replays, large)
    charge = _GUARDS[library](url, True)(work.charge)

    def call(id: str) -> None:
        work.check(id, charge(id, work.order))

    for number in work.known:
        call(key(number))
    timer.threads(lambda number: call(work.key(number)), callers)
    call(work.key(timer.calls - 1))
    work.check_runs(timer.calls)


async def concurrent(url: str, timer: "Timer", library: str, callers: int, replays: bool) -> None:
    work = _Work(replays)

    @_GUARDS[library](url, False)
    async def charge(id: str, order: dict[str, Any]) -> dict[str, Any]:
        return work.charge(id, order)

    async def call(id: str) -> None:
        work.check(id, await charge(id, work.order))

    for number in work.known:
        await call(key(number))
    await timer.tasks(lambda number: call(work.key(number)), callers)
    await call(work.key(timer.calls - 1))
    work.check_runs(timer.calls)
