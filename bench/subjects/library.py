"""The library's other calls."""

from typing import TYPE_CHECKING

from bench.subjects import expect, key
from bench.subjects.fill import add_events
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
    add_events(once, range(stored))

    def find(number: int) -> None:
        wanted = [key((number * ids + n) * 7919 % stored) for n in range(ids)]
        expect("events found", len(once.events.search(wanted)), ids)

    timer.threads(find, each=ids)


def read_feed(url: str, timer: "Timer", stored: int) -> None:
    """All of it, in pages of the default size."""
    once = Onceward(url)
    add_events(once, range(stored))
    wanted = [key(n) for n in range(stored)]

    def read(number: int) -> None:
        ids, page = [], once.events.read()
        while page.events:
            ids += [event.transaction_id for event in page.events]
            page = once.events.read(page.next)
        expect("the feed", ids, wanted)

    timer.threads(read, each=stored)
