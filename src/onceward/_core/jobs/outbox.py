"""Hands the log of responses to a broker. The mark moves only past what the broker has taken.

One process publishes at a time, under a lease. If it dies, another sends its last page again.
"""

import secrets
from collections.abc import Callable
from functools import partial

from onceward._base.times import SECOND_MS
from onceward._base.waiting import run_blocking
from onceward._core.jobs.ledger import Ledger
from onceward._core.jobs.model import Response
from onceward._core.jobs.stored import StoredRepository

_LEASE_MS = 10 * SECOND_MS
_PAGE = 1000


class Outbox:
    def __init__(
        self, repository: StoredRepository, publish: Callable[[list[Response]], object]
    ) -> None:
        self._repository = repository
        self._publish = publish

    def has_work(self, wait_seconds: float) -> bool:
        published = run_blocking(self._repository.record()).published
        return published is None or bool(
            run_blocking(self._repository.responses(published, 1, wait_seconds))
        )

    def send_page(self) -> bool:
        """False if another process is publishing."""
        token = secrets.randbits(62) + 1
        position = run_blocking(self._repository.change(partial(_claim, token)))
        if position is None:
            return False
        try:
            page = run_blocking(self._repository.responses(position, _PAGE))
            self._publish(page)
            position = int(page.next or position)
        finally:
            run_blocking(self._repository.change(partial(_release, token, position)))
        return True


def _claim(token: int, ledger: Ledger) -> int | None:
    record = ledger.repository
    if record.publisher != token and record.publisher_until > ledger.now:
        return None
    record.publisher, record.publisher_until = token, ledger.now + _LEASE_MS
    record.published = record.published or 0
    return record.published


def _release(token: int, position: int, ledger: Ledger) -> None:
    record = ledger.repository
    record.published = max(record.published or 0, position)
    if record.publisher == token:
        record.publisher_until = 0
