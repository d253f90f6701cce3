"""Guarded work of any kind, and what the code inside it sees."""

from contextvars import ContextVar
from enum import Enum, IntEnum
from typing import Final

from msgspec import Struct

from onceward._base.errors import ConfigurationError
from onceward._base.fingerprint import derive_key
from onceward._base.waiting import operation
from onceward._core.keys.details import Details, Note, add_notes
from onceward._core.keys.journal import Journal, Place
from onceward._core.keys.request import KeyRequest


class Rerun(Enum):
    """What an `on_crash` callback returns once it knows that the lost attempt had no effect."""

    RERUN = "rerun"


RERUN: Final = Rerun.RERUN


class Trouble(IntEnum):
    """What a step that did not finish means for the work around it."""

    #: Nothing happened. If the work fails and may resume, a retry goes on.
    PASSING = 1
    #: It may have happened. If the work fails, that is unknown too.
    IN_DOUBT = 2
    #: The work cannot go on, whatever its code makes of the error.
    BLOCKING = 3


class Halt(Struct, frozen=True):
    trouble: Trouble
    cause: str


class Guarded:
    """Work that is let in. On its own it is a request with no key, or work in a transaction."""

    __slots__ = ("halts", "key", "notes", "origin", "released", "reruns_for_ms", "seed")

    #: Opens the names of the steps that are called in it.
    inside = ""

    def __init__(self, key: str | None, seed: bytes) -> None:
        self.key = key
        self.seed = seed
        self.released = False
        #: The HTTP request that this work is for, if it has a key.
        self.origin: KeyRequest | None = None
        #: How long this work, or any around it, may be run again by itself.
        self.reruns_for_ms = 0
        self.notes: dict[str, Note] | None = None
        self.halts: dict[Place | None, Halt] | None = None

    @property
    def recovering(self) -> bool:
        return False

    def release(self) -> None:
        self.released = True

    async def note(self, notes: dict[str, Note]) -> None:
        """They are stored with the outcome."""
        merged = {**(self.notes or {}), **notes}
        add_notes(Details(), merged)
        self.notes = merged

    async def holder(self) -> "Guarded":
        """The work that holds the key under which steps are kept."""
        return self

    def open_journal(self) -> Journal | None:
        """None if there is no key to keep steps under."""
        if self.key is None:
            return None
        raise ConfigurationError(
            "A step cannot run inside a transaction that holds its own key, since a rollback "
            'could not undo it. Call it from work that has on_crash="resume".'
        )

    def halt(self, place: Place | None, trouble: Trouble, cause: str) -> None:
        self.halts = {**(self.halts or {}), place: Halt(trouble, cause)}

    def worst_halt(self) -> Halt | None:
        return max((self.halts or {}).values(), key=lambda halt: halt.trouble, default=None)


class CurrentWork:
    """The guarded function, request, job or step that is running. `current()` gives it."""

    __slots__ = ("_work",)

    def __init__(self, work: Guarded) -> None:
        self._work = work

    @property
    def key(self) -> str | None:
        """The idempotency key, or a job's id. None in a request that came without a key."""
        return self._work.key

    @property
    def recovering(self) -> bool:
        """Whether an earlier attempt at this work stopped midway."""
        return self._work.recovering

    def derive_key(self, *parts: object) -> str:
        """A key for a downstream call, the same in every attempt at this work."""
        return derive_key(self._work.seed, *parts)

    def release(self) -> None:
        """Declare that nothing has happened. When this attempt ends, a retry may run afresh."""
        self._work.release()

    @operation
    async def note(self, /, **notes: Note) -> None:
        """Keep references with the key, such as `order="o1"`, for an operator to see and search.

        They are durable when it returns. Inside a transaction, they commit with it.
        """
        await self._work.note(notes)


guarded: ContextVar[Guarded | None] = ContextVar("onceward_guarded", default=None)


def current() -> CurrentWork:
    """The guarded work that this code runs in."""
    if (work := guarded.get()) is None:
        raise ConfigurationError(
            "current() works only inside guarded work. In a new thread, pass its value along."
        )
    return CurrentWork(work)
