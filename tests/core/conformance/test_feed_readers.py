"""The feed as an iterator, long polling and named consumers, on every store."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from itertools import islice

import pytest

from onceward import InvalidInput, NotFound, Onceward
from onceward._base.errors import Conflict
from tests.integrations.usage.events import event, ids


@pytest.fixture
def five(once):
    once.events.ingest([event(id) for id in "abcde"])
    return once.events


def test_iterating_gives_each_event_and_goes_on_from_a_cursor(five):
    feed = five.feed(page_size=2)
    assert ids(islice(feed, 3)) == ["a", "b", "c"]
    assert ids(five.feed(feed.cursor)) == ["d", "e"]


def test_a_cursor_from_elsewhere_is_refused(once, five):
    with pytest.raises(InvalidInput, match="past the end"):
        once.org("other").events.read(five.read().next)
    with pytest.raises(InvalidInput, match="past the end"):
        five.save_cursor("billing", "6")


def test_a_consumer_repeats_only_the_page_that_it_left_unfinished(five):
    assert ids(islice(five.feed(consumer="billing\0", page_size=2), 3)) == ["a", "b", "c"]
    assert [(c.name, c.behind) for c in five.consumers()] == [("billing\0", 3)]
    assert ids(five.feed(consumer="billing\0")) == ["c", "d", "e"]
    assert ids(five.feed(consumer="billing\0")) == []
    assert len(ids(five.feed(consumer="audit"))) == 5


def test_saving_marks_the_event_in_hand_as_done(five):
    feed = five.feed(consumer="billing")
    next(iter(feed))
    feed.save()
    assert ids(five.feed(consumer="billing")) == ["b", "c", "d", "e"]


def test_a_second_reader_with_one_name_is_stopped(five):
    first, second = (iter(five.feed(consumer="billing", page_size=1)) for _ in range(2))
    next(first), next(second), next(first)
    with pytest.raises(Conflict, match="one reader for each name"):
        next(second)


def test_a_deleted_consumer_starts_again(once, five):
    list(five.feed(consumer="billing"))
    with pytest.raises(NotFound):
        once.org("other").events.delete_consumer("billing", why="replay")
    five.delete_consumer("billing", why="replay")
    assert len(list(five.feed(consumer="billing"))) == 5


@pytest.mark.anyio
async def test_following_waits_for_what_another_process_writes(url, five):
    async def follow():
        seen = []
        async for one in five.feed(consumer="billing", follow=True):
            seen.append(one.transaction_id)
            if len(seen) == 6:
                return seen
        return None

    following = asyncio.create_task(follow())
    while await five.cursor_of.aio("billing") == "0":
        await asyncio.sleep(0.01)
    with Onceward(url) as elsewhere:
        await elsewhere.events.ingest.aio([event("f")])
    assert await following == list("abcdef")
    assert (await five.poll.aio(five.read().next, wait=0.1)) == []


def test_a_reader_beside_four_writers_sees_each_event_once(url, once):
    def write(writer):
        with Onceward(url) as own:  # Its own connection, so that commits overtake each other.
            for round in range(40):
                mine = [f"{writer}-{round}-{n}" for n in range(1 + (round * writer * 37) % 300)]
                batch = [*mine, f"shared-{round}"]
                own.events.ingest([event(id) for id in batch])
                yield from batch

    seen = []
    with ThreadPoolExecutor(4) as pool:
        writers = [pool.submit(set, write(writer)) for writer in range(4)]
        while True:
            finished = all(writer.done() for writer in writers)
            seen += ids(once.events.feed(consumer="reader", page_size=97))
            if finished:
                break
    assert sorted(seen) == sorted(set().union(*(writer.result() for writer in writers)))
