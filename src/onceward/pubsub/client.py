"""For an application that asks for jobs over Pub/Sub. It needs no store."""

import time
from collections.abc import Iterable, Iterator
from typing import Any, Self

from onceward.jobs.model import DEFAULT_PRIORITY, JobRequest, Message, Response
from onceward.jobs.request import check_name, each_checked, to_message
from onceward.pubsub.broker import Broker
from onceward.pubsub.names import Names
from onceward.store.tables.jobs import DEFAULT_PREFIX
from onceward.times import Duration, duration_ms

_PULL_BATCH = 100
_LONGEST_PULL_SECONDS = 60


class JobClient:
    def __init__(self, repository: str, names: Names, *, prefix: str = DEFAULT_PREFIX) -> None:
        self._repository = check_name("A repository's id", repository)
        self._names = names
        self._prefix = check_name("The prefix", prefix)
        self._broker = Broker()
        self._closed = False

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
        self._publish(each_checked(requests, self._addressed))

    def responses(self, idle: Duration | None = None) -> Iterator[Response]:
        """Responses and discards as they come, until none has come for `idle`.

        One counts as handled once the loop asks for the next. Any of them may come twice.
        """
        patience = float("inf") if idle is None else duration_ms("idle", idle) / 1000
        _, subscription = self._names.responses(self._repository)
        deadline = time.monotonic() + patience
        while (left := deadline - time.monotonic()) > 0:
            pulled = self._broker.pull(subscription, _PULL_BATCH, min(left, _LONGEST_PULL_SECONDS))
            handled = 0
            try:
                for message in pulled.values():
                    yield Response.of(self._prefix, message.attributes, message.data)
                    handled += 1
                    deadline = time.monotonic() + patience
            finally:
                if not self._closed:
                    self._broker.give_back(subscription, list(pulled)[handled:])
                    self._broker.acknowledge(subscription, list(pulled)[:handled])

    def close(self) -> None:
        self._closed = True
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
            self._broker.publish(topic, (message for to, message in addressed if to == topic))
