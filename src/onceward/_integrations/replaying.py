"""Offers dead letters again: a Segment call to the store, and an event to its forwarder."""

from collections import defaultdict
from collections.abc import Collection, Iterator
from functools import partial
from typing import Any, Literal

import msgspec

from onceward._base import jsontext
from onceward._base.errors import InvalidInput
from onceward._base.waiting import operation
from onceward._core import audit
from onceward._core.events.backfill import Backfill
from onceward._core.events.batch import Batch
from onceward._core.events.dead_letters import (
    SEGMENT,
    DeadLetter,
    keep_letters,
    letter_numbered,
    record_change,
)
from onceward._core.events.model import MAX_NAME_LENGTH, Event
from onceward._core.events.partial import PartialIngest
from onceward._core.instance import Onceward, internals
from onceward._core.mechanism import check_text
from onceward._integrations.segment.delivery import event_of, text_at
from onceward._store.contract import Transaction

_BATCH_LETTERS = 200
_BATCH_CHARS = 4 * 1024 * 1024
_any = jsontext.Reader[Any](Any)


class Replayed(msgspec.Struct, frozen=True):
    """What became of one dead letter."""

    #: The letter's number.
    number: int
    #: "accepted" and "duplicate" mean that its event is in, and the letter has gone. "resending"
    #: means that it waits for its forwarder. "refused" leaves the letter, with the new reason.
    outcome: Literal["accepted", "duplicate", "resending", "refused", "not_found"]
    #: Why it was refused.
    reason: str | None = None


class LetterReplay:
    """Offers dead letters again, once their cause is mended.

    A Segment call goes to `customer`, or else to the customer in its `customer_field`, or else to
    the one that it named when it came. With `backfill`, it may be older than 34 days.
    """

    def __init__(
        self,
        once: Onceward,
        *,
        customer: str | None = None,
        customer_field: str | None = None,
        backfill: bool = False,
    ) -> None:
        self._org, self._store = once.org_name, internals(once).store
        self._customer = customer and check_text("customer", customer, MAX_NAME_LENGTH)
        self._customer_field = customer_field
        intake = Backfill if backfill else PartialIngest
        self._intake = intake(self._org, self._store, internals(once).meter)

    @operation
    async def replay(
        self, numbers: Collection[int], *, why: str, who: str | None = None
    ) -> list[Replayed]:
        """Offer the letters with these numbers again, oldest first. Each counts at most once."""
        who, why = audit.signature(who, why)
        left = sorted(set(numbers))
        results: list[Replayed] = []
        while left:
            found = dict(await self._store.read(lambda tx: list(self._first_of(left, tx))))
            del left[: len(found)]
            letters = [letter for letter in found.values() if letter]
            outcomes = await self._ingest([one for one in letters if one.source == SEGMENT])
            for number, letter in found.items():
                outcomes.setdefault(
                    number, Replayed(number, "resending" if letter else "not_found")
                )
            if letters:
                await self._store.write(partial(self._settle, letters, outcomes, who, why))
            results += [outcomes[number] for number in found]
        return results

    def _first_of(
        self, numbers: list[int], tx: Transaction
    ) -> Iterator[tuple[int, DeadLetter | None]]:
        size = 0
        for number in numbers[:_BATCH_LETTERS]:
            yield number, (letter := letter_numbered(tx, self._org, number))
            if (size := size + (len(letter.body) if letter else 0)) > _BATCH_CHARS:
                return

    async def _ingest(self, letters: list[DeadLetter]) -> dict[int, Replayed]:
        outcomes: dict[int, Replayed] = {}
        events: dict[int, Event] = {}
        for letter in letters:
            try:
                events[letter.number] = self._event_of(letter)
            except InvalidInput as fault:
                outcomes[letter.number] = Replayed(letter.number, "refused", str(fault))
        if not events:
            return outcomes
        ids = [event.transaction_id for event in events.values()]
        located = await self._store.read(lambda tx: tx.events.locate(self._org, ids))
        known = set().union(*located.values())
        result = await self._intake.ingest.aio(Batch(list(events.values())))
        for index, number in enumerate(events):
            if reason := result.refused.get(index):
                outcomes[number] = Replayed(number, "refused", reason)
            else:
                outcomes[number] = Replayed(
                    number, "duplicate" if ids[index] in known else "accepted"
                )
        return outcomes

    def _event_of(self, letter: DeadLetter) -> Event:
        call = _any.parse(letter.body.encode())
        if self._customer_field and not self._customer:
            customer = text_at(call, self._customer_field, MAX_NAME_LENGTH)
        elif not (customer := self._customer or letter.customer_id or ""):
            # A default field could differ from the server's, and bill the wrong customer.
            raise InvalidInput("The call named no customer. Name one, or the field that holds it.")
        return event_of(call, lambda: customer, msgspec.to_builtins(letter.kept_at))

    def _settle(
        self,
        letters: list[DeadLetter],
        outcomes: dict[int, Replayed],
        who: str,
        why: str,
        tx: Transaction,
    ) -> None:
        to_resend: defaultdict[str, list[int]] = defaultdict(list)
        stored, refused = [], []
        for letter in letters:
            if letter.source != SEGMENT:
                to_resend[letter.source].append(letter.number)
            elif not (reason := outcomes[letter.number].reason):
                stored.append(letter.number)
            elif letter_numbered(tx, self._org, letter.number):  # It may have been erased since.
                refused.append((self._org, msgspec.structs.replace(letter, reason=reason)))
        tx.dead_letters.delete(self._org, stored)
        keep_letters(tx, refused)
        for consumer, numbers in to_resend.items():
            tx.dead_letters.ask_to_resend(self._org, consumer, numbers)
        numbers = [letter.number for letter in letters]
        record_change(tx, self._org, "dead_letters.replay", numbers, who, why)
