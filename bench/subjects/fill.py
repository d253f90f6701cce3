"""Fills a store with the product's own code, in large batches and in random order.

Nothing is sorted beforehand or written around the product, so indexes are as a real store's are.
"""

import json
import os
import time
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING

from bench.month import Month, check
from bench.subjects import ORDER, expect, key
from onceward import Onceward
from onceward._base.waiting import run_blocking
from onceward._core.events.batch import MAX_BATCH, Batch
from onceward._core.instance import internals
from onceward._core.keys.attempt import completion
from onceward._core.keys.outcome import Outcome
from onceward._core.keys.policy import KeyPolicy
from onceward._core.keys.request import KeyRequest
from onceward._store.contract import Transaction

if TYPE_CHECKING:
    from bench.subjects.call import Timer

CUSTOMERS = 100
#: Each claim takes a lock on PostgreSQL, which by default has room for 6,400.
_KEYS_A_COMMIT = 2500


def event_texts(numbers: range) -> list[str]:
    """Events of the last day, for a hundred customers. Each id is `key(number)`."""
    hour_ago = time.time() - 3600
    hours = [time.strftime("%FT%TZ", time.gmtime(hour_ago - 3600 * n)) for n in range(23)]
    return [
        f'{{"transaction_id":"{key(n)}","customer_id":"customer-{n % CUSTOMERS}",'
        f'"event_type":"api_call","timestamp":"{hours[n % 23]}",'
        f'"properties":{{"region":"eu-west-1","tokens":{n % 1000}}}}}'
        for n in numbers
    ]


def add_events(once: Onceward, numbers: range) -> int:
    """Says how many were new."""
    accepted = 0
    for start in range(0, len(numbers), MAX_BATCH):
        text = f"[{','.join(event_texts(numbers[start : start + MAX_BATCH]))}]"
        accepted += once.events.ingest(Batch.from_json(text.encode())).accepted
    return accepted


def add_keys(once: Onceward, numbers: range) -> int:
    """Finished keys like those that the middleware leaves. Says how many were new."""
    policy = KeyPolicy()
    headers = [(b"content-length", b"220"), (b"content-type", b"application/json")]
    outcome = Outcome(201, headers, json.dumps({"charge": 1, **ORDER}).encode())
    digest = os.urandom(16)
    requests = (KeyRequest(("credentials", "", key(n)), digest, digest) for n in numbers)
    claims = [internals(once).engine.new_claim(request, policy) for request in requests]
    completions = [completion(claim, policy, outcome) for claim in claims]

    def claim_and_finish(tx: Transaction) -> int:
        tx.keys.claim(claims)
        return sum(tx.keys.finish(completions))

    return run_blocking(internals(once).store.write(claim_and_finish))


def _fill(
    add: Callable[[Onceward, range], int], each: int, url: str, timer: "Timer", count: int
) -> None:
    batches = [range(count)[start : start + each] for start in range(0, count, each)]
    with Onceward(url) as once:

        def add_batch(number: int) -> None:
            expect("new in a batch", add(once, batches[number]), len(batches[number]))

        timer.once_each(add_batch, len(batches), len(batches[0]))
        expect("new in the first batch, sent again", add(once, batches[0]), 0)


events = partial(_fill, add_events, MAX_BATCH)
keys = partial(_fill, add_keys, _KEYS_A_COMMIT)


def month(url: str, timer: "Timer", count: int) -> None:
    """A month of usage with corrections, whose totals are checked."""
    with Onceward(url) as once:
        timer.once_each(lambda _: check(Month(once), count), 1, count)
        once.sweep()


def everything(url: str, timer: "Timer", count: int) -> None:
    """That many events and keys, a tenth as many jobs, and customers for half of the events."""
    events(url, timer, count)
    keys(url, timer, count)
    with Onceward(url) as once:
        for number in range(0, CUSTOMERS, 2):
            once.customers.create("Acme", ingest_aliases=[f"customer-{number}"])
        repository = once.jobs.repository("bench")
        repository.job("no_op")(lambda payload: None)
        repository.submit_many([("no_op", key(n), ORDER) for n in range(count // 10)])
