"""For an application that asks for jobs over Pub/Sub. It needs no store."""

import logging
import time
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any, Self, TypeVar
from weakref import WeakSet

from onceward._base.times import Duration, duration_ms
from onceward._core.jobs.model import DEFAULT_PRIORITY, JobRequest, Message, Response
from onceward._core.jobs.request import check_name, each_checked, to_message
from onceward._integrations.pubsub.broker import Broker, PubSubUnavailable, pauses
from onceward._integrations.pubsub.held import Held
from onceward._integrations.pubsub.names import Names
from onceward._store.tables.jobs import DEFAULT_PREFIX

log = logging.getLogger(__name__)

R = TypeVar("R")

_PULL_BATCH = 100
_PUBLISH_SECONDS = 10
#: A response whose handling takes longer is delivered again.
_LONGEST_HOLD_SECONDS = 3600
_LONGEST_PULL_SECONDS = 60


class JobClient:
    """Publishes a repository's requests and reads its responses. Use it in `with`."""

    def __init__(self, repository: str, names: Names, *, prefix: str = DEFAULT_PREFIX) -> None:
        self._repository = check_name("A repository's id", repository)
        self._names = names
        self._prefix = check_name("The prefix", prefix)
        self._broker = Broker()
        self._held: WeakSet[Held] = WeakSet()

    def submit(
        self,
        job_type: str,
        id: str,
        payload: Any,
        *,
        priority: int = DEFAULT_PRIORITY,
        expire_after: Duration | None = None,
    ) -> None:
        """Publish a request. If this raises, call it again with the same id."""
        self._publish([self._addressed(JobRequest(job_type, id, payload, priority, expire_after))])

    def submit_many(self, requests: Iterable[JobRequest | tuple[Any, ...]]) -> None:
        """Publish many requests. If this raises, call it again with the same ones."""
        self._publish(each_checked(requests, self._addressed))

    def responses(self, idle: Duration | None = None) -> Iterator[Response]:
        """Responses and discards as they come, until none has come for `idle`.

        One counts as handled once the loop asks for the next. Any of them may come twice.
        """
        patience = float("inf") if idle is None else duration_ms("idle", idle) / 1000
        _, subscription = self._names.responses(self._repository)
        deadline = time.monotonic() + patience
        # Leaving the loop costs each message in hand a delivery attempt, so batches start small.
        limit = 1
        while (left := deadline - time.monotonic()) > 0:
            pull = partial(self._broker.pull, subscription, limit, min(left, _LONGEST_PULL_SECONDS))
            if not (pulled := _retried(pull, deadline)):
                continue
            with Held(self._broker, subscription, pulled, _LONGEST_HOLD_SECONDS) as held:
                self._held.add(held)
                for ack_id, message in pulled.items():
                    yield Response.of(self._prefix, message.attributes, message.data)
                    held.done(ack_id)
            deadline = time.monotonic() + patience
            limit = min(limit * 2, _PULL_BATCH)

    def close(self) -> None:
        """Give back the responses that have not been handled, and disconnect."""
        for held in list(self._held):
            held.close()
        self._broker.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _addressed(self, request: JobRequest) -> tuple[str, Message]:
        message = to_message(request, self._prefix)
        return self._names.requests(self._repository, request.job_type)[0], message

    def _publish(self, addressed: list[tuple[str, Message]]) -> None:
        for topic in dict(addressed):
            messages = [message for to, message in addressed if to == topic]
            publish = partial(self._broker.publish, topic, messages)
            _retried(publish, time.monotonic() + _PUBLISH_SECONDS)


def _retried(call: Callable[[], R], deadline: float) -> R:
    waits = pauses()
    while True:
        try:
            return call()
        except PubSubUnavailable as error:
            if time.monotonic() + (pause := next(waits)) > deadline:
                raise
            log.warning("Trying again in %.1f s: %s", pause, error)
            time.sleep(pause)
