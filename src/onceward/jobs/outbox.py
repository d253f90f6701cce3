"""Hands the log of responses to a broker. The mark moves only past what the broker has taken.

One process publishes at a time, under a lease. If it dies, another sends its last page again.
"""

import secrets
from collections.abc import Callable
from functools import partial

from onceward.jobs.ledger import Ledger
from onceward.jobs.model import Response
from onceward.jobs.repository import Repository
from onceward.times import SECOND_MS
from onceward.waiting import run_blocking

_LEASE_MS = 10 * SECOND_MS


class Outbox:
    def __init__(self, repository: Repository, publish: Callable[[list[Response]], object]) -> None:
        self._repository = repository
        self._publish = publish
        self._token = secrets.randbits(62) + 1

    def has_work(self, wait_seconds: float) -> bool:
        published = self._repository.record().published
        return published is None or bool(
            self._repository.responses(str(published), 1, wait=wait_seconds).items
        )

    def send_page(self) -> bool:
        """False if another process is publishing."""
        position = run_blocking(self._repository.change(self._claim))
        if position is None:
            return False
        try:
            page = self._repository.responses(str(position))
            self._publish(page.items)
            position = int(page.next)
        finally:
            run_blocking(self._repository.change(partial(self._release, position)))
        return True

    def _claim(self, ledger: Ledger) -> int | None:
        record = ledger.repository
        if record.publisher != self._token and record.publisher_until > ledger.now:
            return None
        record.publisher, record.publisher_until = self._token, ledger.now + _LEASE_MS
        record.published = record.published or 0
        return record.published

    def _release(self, position: int, ledger: Ledger) -> None:
        record = ledger.repository
        record.published = max(record.published or 0, position)
        if record.publisher == self._token:
            record.publisher_until = 0
