"""Us against the peers, on the work that both can do."""

from collections.abc import Iterator
from dataclasses import replace
from fnmatch import fnmatchcase
from functools import partial

from bench import in_process, over_http
from bench.launch import app, our_server
from bench.over_http import Ingest, Keyed, counted_by_the_app
from bench.rows import Contender, Row, Target
from bench.suites import FULL_STORES, KEY_STORES

PEER = "fastest peer"
QUEUE = "fastest queue"
BARE = "bare"
BY_HAND = "a key table by hand"

_MIDDLEWARES = {
    "sqlite": ["fastapi-idempotency-key"],
    "postgres": ["idemkit"],
    "redis": ["fastapi-idempotency-key", "idemkit"],
}
_DECORATORS = {"sqlite": "justonce", "postgres": "idemkit", "redis": "idemkit"}
_SLOW_DISK_ROWS = ("asgi/new/*", "decorator/64/*", "decorator/1/new/*", "ingest/*", "jobs/*")


def rows(slow_disk: bool = False) -> Iterator[Row]:
    """Where a slow disk calls for other settings, a peer is given those."""
    for replays in (False, True):
        yield from (_asgi(store, replays) for store in KEY_STORES)
    yield from (_route(style, store) for style in ("async", "blocking") for store in FULL_STORES)
    yield from map(_ingest, FULL_STORES)
    yield from map(_many_callers, KEY_STORES)
    yield _one_caller("sqlite", replays=False)
    yield _one_caller("sqlite", replays=True)
    yield _one_caller("postgres", replays=False)
    yield from _steps()
    yield from _jobs(slow_disk)


def slow_disk_rows() -> Iterator[Row]:
    """The rows that commit. The targets were set for a fast disk, so these show only ratios."""
    for row in rows(slow_disk=True):
        if any(fnmatchcase(row.name, pattern) for pattern in _SLOW_DISK_ROWS):
            yield replace(
                row,
                name=f"slow-disk/{row.name}",
                contenders=[c for c in row.contenders if c.group != BARE],
                targets=[Target(t.against) for t in row.targets if t.against != BARE],
            )


def bare(subject: str, work: Keyed, **spec: str) -> Contender:
    launch = partial(app, subject, **spec)
    return over_http.contender(launch, "sqlite", replace(work, guarded=False), "bare app", BARE)


def _asgi(store: str, replays: bool) -> Row:
    work = Keyed(replays)
    contenders = [over_http.contender(partial(app, "apps:onceward_asgi"), store, work)]
    for name in _MIDDLEWARES[store]:
        launch = partial(app, f"apps:{name.replace('-', '_')}", is_peer=True)
        theirs = work
        if (name, store) == ("fastapi-idempotency-key", "redis"):
            # It drops the fingerprint when it stores a reply, so it answers each retry with 422.
            if replays:
                continue
            name, theirs = f"{name} (no replays)", replace(work, refuses_retries_with=422)
        contenders.append(over_http.contender(launch, store, theirs, name, PEER, is_peer=True))
    targets = [Target(PEER, 2.5 if replays or store == "redis" else 4)]
    if store == "sqlite" and not replays:
        contenders.append(bare("apps:starlette", work))
        targets.append(Target(BARE, 0.55))
    return Row(f"asgi/{'replay' if replays else 'new'}/{store}", "requests", contenders, targets)


def _route(style: str, store: str) -> Row:
    """As many clients as the application's pool has connections."""
    work = Keyed(connections=8)
    ours, theirs = (partial(app, f"routes:{name}", style=style) for name in ("onceward", "by_hand"))
    contenders = [
        over_http.contender(ours, store, work),
        over_http.contender(theirs, store, work, BY_HAND, BY_HAND),
    ]
    return Row(f"route/{style}/{store}", "requests", contenders, [Target(BY_HAND, 1)])


def _ingest(store: str) -> Row:
    baselines = {"FastAPI + unique index": "application"}
    if store == "sqlite":  # Which is faster depends on the disk.
        baselines["the same, writing in a thread"] = "with_a_writer_thread"
    contenders = [over_http.contender(our_server, store, Ingest())]
    for name, subject in baselines.items():
        launch = partial(app, f"ingest_baseline:{subject}", is_peer=True)
        work = Ingest(effects=counted_by_the_app)
        contenders.append(over_http.contender(launch, store, work, name, PEER, is_peer=True))
    return Row(f"ingest/{store}", "events", contenders, [Target(PEER, 4)])


def _many_callers(store: str) -> Row:
    library = _DECORATORS[store]
    calls = partial(in_process.contender, kind=store, replays=False)
    peer = partial(calls, group=PEER, is_peer=True, library=library)
    contenders = [
        calls("functions:concurrent", library="onceward", callers=64),
        peer("functions:concurrent", name=library, callers=64),
    ]
    if library == "justonce":  # It is at its best with no concurrency at all.
        contenders.append(peer("functions:blocking", name="justonce, one caller", callers=1))
    return Row(f"decorator/64/new/{store}", "calls", contenders, [Target(PEER, 4)])


def _one_caller(store: str, replays: bool) -> Row:
    """Each library is called in its faster way: idemkit is async inside, the others block."""
    library = _DECORATORS[store]
    calls = partial(in_process.contender, kind=store, callers=1, replays=replays)
    style = "functions:concurrent" if library == "idemkit" else "functions:blocking"
    contenders = [
        calls("functions:blocking", library="onceward"),
        calls(style, name=library, group=PEER, is_peer=True, library=library),
    ]
    name = f"decorator/1/{'replay' if replays else 'new'}/{store}"
    return Row(name, "calls", contenders, [Target(PEER, 1)])


def _steps() -> Iterator[Row]:
    """DBOS is tried in several ways, since it may be at its best with fewer callers."""
    ours = partial(in_process.contender, kind="postgres")
    peer = partial(ours, group="DBOS", is_peer=True)
    alone = peer("steps:dbos", name="DBOS, one thread", threads=1)
    contenders = [
        ours("steps:onceward_tasks", callers=64),
        peer("steps:dbos_tasks", name="DBOS, 64 tasks", callers=64),
        *(peer("steps:dbos", name=f"DBOS, {n} threads", threads=n) for n in (64, 4, 2)),
        alone,
    ]
    yield Row("steps/64/postgres", "calls of three steps", contenders, [Target("DBOS", 15)])
    contenders = [ours("steps:onceward"), alone]
    yield Row("steps/1/postgres", "calls of three steps", contenders, [Target("DBOS", 3)])


def _jobs(slow_disk: bool) -> Iterator[Row]:
    ours = partial(in_process.contender, "jobs:onceward", "postgres")
    peer = partial(in_process.contender, kind="postgres", is_peer=True)
    pgqueuer = partial(peer, "jobs:pgqueuer", name="PgQueuer", group=QUEUE)
    contenders = [
        ours(),
        peer("jobs:dbos", name="DBOS", group="DBOS", threads=16 if slow_disk else 2),
        peer("jobs:procrastinate", name="Procrastinate", group=QUEUE),
        pgqueuer(),
    ]
    yield Row("jobs/single/postgres", "jobs", contenders, [Target("DBOS", 10), Target(QUEUE, 2)])
    # DBOS and Procrastinate are held back by running jobs, so batches do not help them.
    contenders = [ours(batch=100), pgqueuer(batch=100)]
    yield Row("jobs/batched/postgres", "jobs", contenders, [Target(QUEUE, 2)])
