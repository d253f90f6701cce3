"""Finding jobs, and reading them in bounded batches."""

import tracemalloc
from datetime import timedelta

import pytest

from onceward import InvalidInput, NotFound
from onceward.jobs import Depth


@pytest.fixture
def repository(once):
    repository = once.jobs.repository("shop")
    repository.job("echo")(lambda payload: {"echo": payload})
    repository.job("crash")(lambda payload: 1 / 0)
    return repository


def pages(read, *arguments, **filters):
    page = read(*arguments, **filters)
    yield page
    while page.next:
        yield (page := read(*arguments, **filters, after=page.next))


def ids(read, *arguments, **filters):
    return [[job.id for job in page] for page in pages(read, *arguments, **filters)]


def test_jobs_page_newest_first_across_repositories(once, repository, clock):
    clock.freeze()
    other = once.jobs.repository("other")
    for n in range(5):
        (other if n in (1, 2) else repository).submit("crash" if n == 0 else "echo", f"r{n}", {})
        clock.advance(1)
    repository.cancel("r3", why="test")
    assert ids(once.jobs.list, limit=2) == [["r4", "r3"], ["r2", "r1"], ["r0"]]
    assert ids(once.jobs.list, "shop", "enqueued", 2) == [["r4", "r0"]]
    assert ids(once.jobs.list, job_type="crash") == [["r0"]]
    assert once.jobs.depth() == Depth(queued=4, running=0, outbox=0)
    with pytest.raises(InvalidInput, match="one of enqueued"):
        once.jobs.list(status="done")
    with pytest.raises(InvalidInput, match="cursor"):
        once.jobs.list(after="7")


def test_search_takes_the_start_of_an_id_or_a_full_name(once, repository):
    repository.submit_many([("echo", id, {}) for id in ("ada_2", "ada_1", "adb", "bob")])
    once.jobs.repository("zoo").submit("t", "ada_0", {})
    assert ids(once.jobs.search, "ada", 2) == [["ada_1", "ada_2"], ["ada_0"]]
    assert ids(once.jobs.search, "repositories/zoo/jobs/ad") == [["ada_0"]]
    assert ids(once.jobs.search, "%") == [[]]
    assert [job.id for job in once.jobs.find("repositories/shop/jobs/bob")] == ["bob"]
    assert once.org("acme").jobs.search("ada") == []


def test_details_show_the_request_and_the_result_apart(once, repository, clock):
    repository.submit_many([("echo", "a", {"n": 1}), ("crash", "b", {})])
    with repository.worker():
        assert [repository.wait(id).status for id in "ab"] == ["completed", "failed"]
    details = once.jobs.details("repositories/shop/jobs/a")
    assert (details.request, details.result, details.attempts) == ({"n": 1}, {"echo": {"n": 1}}, 1)
    assert once.jobs.details("b").job.reason.title == "The job failed"
    with pytest.raises(NotFound):
        once.jobs.details("a", "elsewhere")
    assert once.jobs.count_failed() == 1
    clock.advance(timedelta(days=1))
    assert once.jobs.count_failed() == 0


def test_a_discard_says_what_differed(once, repository):
    first = {"person": {"name": "Ada", "age": 36}, "tags": [1]}
    second = {"person": {"age": 36.0, "name": "Bob"}, "tags": [1], "more": None}
    repository.submit_many([("echo", "a", first), ("echo", "a", second), ("crash", "a", first)])
    assert [[d.differences for d in page] for page in pages(once.jobs.discards, limit=1)] == [
        [["jobType"]],
        [["payload.person.name", "payload.more"]],
    ]


def test_many_large_jobs_are_read_and_written_a_few_at_a_time(once, repository, clock, monkeypatch):
    names, size = [f"r{n}" for n in range(40)], 4_000_000
    monkeypatch.setattr(once._housekeeper, "chores", [])  # The sweep below is to do it all.
    for id in names:
        repository.submit("echo", id, {"text": "x" * size}, expire_after=3600)
    clock.advance(3600)

    def peak_of(work):
        tracemalloc.start()
        try:
            work()
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    conflicts = [("echo", id, {}) for id in names]
    for work in (once.jobs.list, once.sweep, lambda: repository.submit_many(conflicts)):
        assert peak_of(work) < len(names) * size * 0.75
    listed = [(job.id, job.status) for page in pages(once.jobs.list) for job in page]
    assert listed == [(id, "canceled") for id in reversed(names)]
    assert len(once.jobs.discards()) == len(names)
