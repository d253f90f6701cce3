"""Wakes this process's waiters when it commits what they wait for. Others' commits are polled."""

import threading
import time
from collections.abc import Awaitable, Callable, Hashable
from typing import Any, TypeVar

from onceward._base.waiting import Waiter, running_loop, wake

R = TypeVar("R")

_FIRST_POLL_SECONDS = 0.02
_SLOWEST_POLL_SECONDS = 0.5


class _Listener(Waiter):
    __slots__ = ("news",)

    def __init__(self) -> None:
        super().__init__(running_loop())
        self.news: Any = None


class Waiters:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._listeners: dict[Hashable, set[_Listener]] = {}

    def __bool__(self) -> bool:
        return bool(self._listeners)

    async def until(
        self, topic: Hashable, look: Callable[[], Awaitable[R | None]], seconds: float
    ) -> R | None:
        """Give what `look` finds or `tell` brings, or None if the time runs out first."""
        deadline = time.monotonic() + seconds
        pause = _FIRST_POLL_SECONDS
        while True:
            listener = _Listener()  # It listens before it looks, so that no news is missed.
            with self._lock:
                self._listeners.setdefault(topic, set()).add(listener)
            try:
                found = await look()
                if found is not None or (left := deadline - time.monotonic()) <= 0:
                    return found
                await listener.wait(min(pause, left))
            finally:
                with self._lock:
                    if others := self._listeners.get(topic):
                        others.discard(listener)
                        if not others:
                            del self._listeners[topic]
            if listener.news is not None:
                return listener.news  # type: ignore[no-any-return]
            pause = min(pause * 1.5, _SLOWEST_POLL_SECONDS)

    def tell(self, news: dict[Hashable, object]) -> None:
        """News of None sends a topic's listeners to look again."""
        with self._lock:
            told = [
                (topic, self._listeners.pop(topic)) for topic in news if topic in self._listeners
            ]
        for topic, listeners in told:
            for listener in listeners:
                listener.news = news[topic]
        wake(listener for _, listeners in told for listener in listeners)
