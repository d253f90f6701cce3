"""The library's other calls. Those that take `stored` read what `fill.everything` left."""

import sqlite3
from typing import TYPE_CHECKING

from bench.month import Month, questions
from bench.subjects import ORDER, expect, key
from onceward import Onceward

if TYPE_CHECKING:
    from bench.subjects.call import Timer


def create_customers(url: str, timer: "Timer", aliases: int) -> None:
    customers = Onceward(url).customers

    def create(number: int) -> None:
        names = [key(number * aliases + n) for n in range(aliases)]
        customers.create("Acme", ingest_aliases=names)

    timer.threads(create)
    last = range((timer.calls - 1) * aliases, timer.calls * aliases)
    expect("the last aliases", len(customers.match([key(n) for n in last])), aliases)


def replace_aliases(url: str, timer: "Timer", aliases: int) -> None:
    """Each call keeps half of the aliases, and replaces the rest."""
    customers = Onceward(url).customers
    id = customers.create("Acme").id

    def names(number: int) -> list[str]:
        return [key(number * aliases // 2 + n) for n in range(aliases)]

    timer.threads(lambda number: customers.set_ingest_aliases(id, names(number)))
    expect("aliases", customers.get(id).ingest_aliases, names(timer.calls - 1))
    expect("owners of the first aliases", customers.match(names(0)[: aliases // 2]), {})


def create_resources(url: str, timer: "Timer", callers: int) -> None:
    resources = Onceward(url).resources
    timer.threads(lambda n: resources.create("grant", {"n": n}, uniqueness_key=key(n)), callers)
    last = resources.find(key(timer.calls - 1))
    expect("the last resource", last and last.data, {"n": timer.calls - 1})


def search(url: str, timer: "Timer", stored: int, ids: int) -> None:
    """The ids are spread over the whole store."""
    once = Onceward(url)

    def find(number: int) -> None:
        wanted = [key((number * ids + n) * 7919 % stored) for n in range(ids)]
        expect("events found", len(once.events.search(wanted)), ids)

    timer.threads(find, each=ids)


def read_feed(url: str, timer: "Timer", stored: int) -> None:
    """All of it, in pages of the default size."""
    once = Onceward(url)
    ids: list[str] = []

    def read(number: int) -> None:
        ids.clear()
        page = once.events.read()
        while page:
            ids.extend([event.transaction_id for event in page])
            page = once.events.read(page.next)
        expect("events read", len(ids), stored)

    timer.threads(read, each=stored)
    expect("ids not read", {key(n) for n in range(stored)}.difference(ids), set())


def totals(url: str, timer: "Timer", stored: int) -> None:
    """By customer, type and day, with a property summed."""
    once = Onceward(url)
    tokens = sum(n % 1000 for n in range(stored))

    def add_up(number: int) -> None:
        usage = once.events.usage(sum="tokens")
        expect("matched events", sum(total.count for total in usage.matched), stored // 2)
        expect("the sum", sum(total.sum for total in usage.matched + usage.unmatched), tokens)

    timer.threads(add_up, each=stored)


def ask(url: str, timer: "Timer", question: str) -> None:
    """About what `fill.month` left, and checked."""
    total = questions(Month(Onceward(url)))[question]
    timer.threads(lambda _: total())


def atomic(url: str, timer: "Timer", guarded: bool = True, replays: bool = False) -> None:
    """A transaction that inserts one row, with its key or without."""
    once = Onceward(url)
    if url.startswith("sqlite"):
        connection = sqlite3.connect(url.removeprefix("sqlite:///"), check_same_thread=False)
        connection.executescript("PRAGMA journal_mode=WAL; PRAGMA synchronous=FULL")
    else:
        import psycopg

        connection = psycopg.connect(url)
    connection.execute("CREATE TABLE transfers (amount integer)")
    connection.commit()

    def insert(number: int) -> None:
        connection.execute("INSERT INTO transfers VALUES (4200)")

    def insert_once(number: int) -> None:
        id = key(0 if replays else number)
        with once.atomic(connection, "transfer", key=id, params=ORDER) as attempt:
            if not attempt.replayed:
                insert(number)
                attempt.result = {"transfer": id}
        expect("the result", attempt.result, {"transfer": id})

    def transfer(number: int) -> None:
        (insert_once if guarded else insert)(number)
        connection.commit()

    timer.threads(transfer)
    if guarded:
        transfer(0)
    rows = connection.execute("SELECT count(*) FROM transfers").fetchall()
    expect("rows", rows, [(1 if replays else timer.calls,)])
