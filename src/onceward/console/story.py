"""Everything that an org's store knows by one piece of text."""

from collections.abc import Callable
from typing import TypeVar

from msgspec import Struct

from onceward.audit import Change
from onceward.customers import Customer
from onceward.errors import InvalidInput, NotFound
from onceward.events.dead_letters import DeadLetter
from onceward.events.model import FeedEvent
from onceward.instance import Onceward
from onceward.jobs.model import Discard, Job
from onceward.operations.keys import Key
from onceward.resources import Resource
from onceward.store.contract import Transaction

R = TypeVar("R")

MAX_KEYS = 20


class Story(Struct):
    keys: list[Key]
    changes: list[Change]
    events: list[FeedEvent] = []
    letters: list[DeadLetter] = []
    jobs: list[Job] = []
    discards: list[Discard] = []
    customers: list[Customer] = []
    resources: list[Resource] = []

    def __bool__(self) -> bool:
        return any(getattr(self, part) for part in self.__struct_fields__)


def story_of(once: Onceward, tx: Transaction, text: str) -> Story:
    story = Story(
        _found(lambda: once.keys.find.within(tx, text, MAX_KEYS)),
        _found(lambda: once.changes.list.within(tx, text)),
    )
    if not once.store.backend.keys_only:
        story.events = _found(lambda: once.events.search.within(tx, [text]))
        story.letters = _found(lambda: once.events.dead_letters.within(tx, text, MAX_KEYS))
        story.jobs = once.jobs.find.within(tx, text)
        story.discards = once.jobs.discards.within(tx, text, MAX_KEYS)
        owners = once.customers.match.within(tx, [text]).values()
        story.customers = [once.customers.get.within(tx, id) for id in owners]
        story.resources = _found(
            lambda: [once.resources.find.within(tx, text) or once.resources.get.within(tx, text)]
        )
    return story


def _found(look_up: Callable[[], list[R]]) -> list[R]:
    """Text that is too long for one kind of identity may still be another."""
    try:
        return look_up()
    except (InvalidInput, NotFound):
        return []
