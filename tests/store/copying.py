"""A store with every kind of record, and what it shows of them."""

import asyncio
from contextlib import closing, contextmanager, suppress
from datetime import timedelta

from onceward import current
from onceward._base.waiting import run_blocking
from onceward._core.admin.copying import Copy
from onceward._core.instance import internals
from onceward._store.cipher import cipher_for
from onceward._store.contract import FullBackend, Mode
from onceward._store.tables.dead_letters import LetterRow
from onceward._store.tables.rows import KEY_TABLES, TABLES
from onceward._store.urls import open_backend
from onceward.testing import Clock
from tests.store.released.application import Application, Killed
from tests.store.released.write import fill_jobs
from tests.support.counting import ran
from tests.support.metronome import event

DAY = 86400
WHY = {"who": "ann", "why": "A test"}


def opened(url, keys=()):
    return closing(open_backend(url, cipher_for(list(keys)), past_seal=True))


def copy(source, target, *, keys=(), keys_only=False, wait=30, force=False, report=lambda text: 0):
    with opened(source, keys) as old, opened(target, keys) as new:
        return Copy(old, new, keys_only=keys_only, report=report).run(wait, force=force)


def rows_of(url):
    """Every row of every table that the store has."""
    with opened(url) as store:
        found = {}
        for table in TABLES if isinstance(store, FullBackend) else KEY_TABLES:

            def read(tx, table=table):
                rows, after = set(), None
                while True:
                    keys, after = tx.rows.scan(table, after)
                    rows.update(tx.rows.get(table, keys) if keys else ())
                    if after is None:
                        return rows

            found[table.name] = store.run(Mode.READ, read)
        return found


def run_many(once, keys):
    """How many of these keys ran."""

    async def together():
        return sum(await asyncio.gather(*(ran(once, key) for key in keys)))

    return asyncio.run(together())


def checkout(once, effects, *, killed=False):
    @once.step("charge")
    def charge() -> str:
        effects.append("charge")
        current().note(order="o-77")
        return "receipt"

    @once.idempotent("checkout", key=lambda: "cart", on_crash="resume")
    def both() -> str:
        receipt = charge()
        if killed:
            raise Killed
        return receipt

    return both()


def fill_keys(once):
    """Gives what the application was answered."""
    clock = Clock(once)
    application = Application(once)
    application.use_keys(killed=True)
    with suppress(Killed):
        checkout(once, [], killed=True)
    once.close()
    clock.advance(60)
    once.org("eu").keys.resolve("declined", {"reference": "r", "total": "1"}, **WHY)
    for key in ("first", "second", "third"):
        run_many(once, [key])
        clock.advance(1)
    once.keys.release("killed", **WHY)
    with suppress(Killed):
        application.use_keys(killed=True)
    once.close()
    clock.advance(60)
    answers = application.use_keys()
    once.close()
    return answers


def fill_the_rest(once):
    """Gives a token's secret."""
    now = Clock(once).now()
    acme = once.customers.create("Acme", ingest_aliases=["acme", "東京\0"])
    once.customers.archive(once.customers.create("Gone").id)
    for org in (once, once.org("eu")):
        sent = [event(id, timestamp=now, properties={"gb": 0.1}) for id in ("e1", "e2", "e3")]
        ahead = event("ahead", timestamp=now + timedelta(hours=20))
        org.events.ingest([*sent, ahead, event("private", "bob", timestamp=now)])
    once.customers.set_ingest_aliases(acme.id, ["acme", "later"])
    once.events.ingest([event("e1", "other", timestamp=now)])
    once.events.void(["e2"], **WHY)
    once.sweep()
    once.events.erase(customer="bob", **WHY)
    once.events.save_cursor("warehouse", "1")
    grant = once.resources.create("grant", {"cents": 500}, uniqueness_key="welcome")
    fill_jobs(repository := once.jobs.repository("people"))
    repository.erase("failed", **WHY)
    once.tokens.revoke(once.tokens.create("retired")[0].id, **WHY)

    def write(tx):
        letter = b'{"source":"segment","id":"lost","reason":"No customer.","body":"{}"}'
        tx.dead_letters.add([LetterRow("default", bytes([n]), b"lost", letter) for n in (1, 2)], 5)
        tx.dead_letters.delete("default", [2])
        tx.dead_letters.ask_to_resend("default", "warehouse", [1])
        tx.resources.put_parts("default", grant.id, {b"part": b"{}"})

    run_blocking(internals(once).store.write(write))
    secret = once.tokens.create("app", scopes=["ingest"])[1]
    once.close()
    return secret


def keys_shown(once):
    return [
        [list(org.keys.list(state)) for state in ("done", "failed", "unknown")]
        + [list(org.changes.list()), list(org.changes.list("declined")), org.counters.totals()]
        for org in (once, once.org("eu"))
    ]


def the_rest_shown(once):
    return [
        list(once.customers.list()),
        [list(org.events.feed()) for org in (once, once.org("eu"))],
        list(once.events.search(["e1", "e2", "ahead", "private"])),
        once.events.usage(sum="gb"),
        list(once.events.conflicts()),
        list(once.events.consumers()),
        once.resources.find("welcome"),
        list(once.tokens.list()),
        [once.jobs.details(id) for id in ("completed", "failed", "canceled", "queued")],
        list(once.jobs.repository("people").responses()),
        list(once.jobs.discards("completed")),
    ]


@contextmanager
def stopping_at(words):
    """A report that interrupts the copy, as Ctrl-C would, when it first says these words."""

    def report(text):
        if words in text:
            raise Killed

    try:
        yield report
    except Killed:
        return
    raise AssertionError(f"The copy never said {words!r}.")
