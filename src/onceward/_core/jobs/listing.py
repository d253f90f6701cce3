"""Pages of jobs and discards, newest first, across an org's repositories."""

import heapq
import re
from collections.abc import Callable, Iterator, Sequence
from itertools import repeat
from typing import TypeVar

from onceward._base.errors import InvalidInput
from onceward._base.times import from_ms
from onceward._core.jobs.model import Discard, Job
from onceward._core.jobs.reading import jobs_with, newest_first
from onceward._core.jobs.wire import public_job
from onceward._core.mechanism import Page
from onceward._store.contract import Transaction
from onceward._store.tables.events import PAGE_BYTES
from onceward._store.tables.jobs import DiscardRecord, JobRecord, RepositoryRecord

T = TypeVar("T", JobRecord, DiscardRecord)

#: No index has a job's type, so a page that filters by it ends after this many others.
_MOST_PASSED_OVER = 10_000
_PLACE = re.compile(r"([a-zA-Z0-9\-_]{1,100})\.([0-9]{1,18})")


class _Places(dict[str, int]):
    """A cursor: for each repository that pages have drawn on, the number that they came down to."""

    def __init__(self, cursor: str | None) -> None:
        for part in str(cursor).split("~") if cursor else ():
            if not (match := _PLACE.fullmatch(part)):
                raise InvalidInput("The cursor is not one of ours. Pass it as a page gave it.")
            self[match[1]] = int(match[2])

    def __str__(self) -> str:
        return "~".join(f"{id}.{number}" for id, number in self.items())


def _merged(
    owners: list[RepositoryRecord], read: Callable[[RepositoryRecord], Iterator[T]]
) -> Iterator[tuple[RepositoryRecord, T]]:
    each = [zip(repeat(owner), read(owner)) for owner in owners]
    return iter(heapq.merge(*each, key=lambda pair: -pair[1].created_at))


def job_page(
    tx: Transaction,
    owners: list[RepositoryRecord],
    statuses: Sequence[str],
    job_type: str | None,
    after: str | None,
    limit: int,
) -> Page[Job]:
    places, page = _Places(after), Page[Job]()
    at_a_time = max(limit + 1, 1000 if job_type else 0)
    size = 0
    found = _merged(owners, lambda o: newest_first(tx, o, statuses, places.get(o.id), at_a_time))
    for seen, (owner, job) in enumerate(found):
        if len(page) == limit or size >= PAGE_BYTES or seen == limit + _MOST_PASSED_OVER:
            page.next = str(places)
            break
        places[owner.id] = job.number
        size += job.size
        if job_type in (None, job.job_type):
            page.append(public_job(owner, job))
    return page


def discard_page(
    tx: Transaction,
    owners: list[RepositoryRecord],
    id_digest: bytes | None,
    after: str | None,
    limit: int,
) -> Page[Discard]:
    places, page = _Places(after), Page[Discard]()

    def read(owner: RepositoryRecord) -> Iterator[DiscardRecord]:
        below = places.get(owner.id, owner.head + 1)
        return iter(tx.jobs.discards(owner.id, id_digest, below, limit + 1))

    for owner, discard in _merged(owners, read):
        if len(page) == limit:
            page.next = str(places)
            break
        places[owner.id] = discard.position
        page.append(
            Discard(
                owner.id,
                discard.job_type,
                discard.request_id,
                discard.reason_type,
                discard.message_id,
                from_ms(discard.created_at),
                _differences(tx, discard),
            )
        )
    return page


def _differences(tx: Transaction, discard: DiscardRecord) -> list[str]:
    if discard.is_explained and discard.request_id:
        for job in jobs_with(tx, discard.repository, [discard.request_id]):
            return (job.differences or {}).get(discard.position, [])
    return []
