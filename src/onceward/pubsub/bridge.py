"""Carries requests from Pub/Sub into a repository, and its responses back."""

import logging
import threading
import time
from collections.abc import Callable
from contextlib import closing
from functools import partial
from typing import Self

from onceward.errors import ConfigurationError, OncewardError
from onceward.jobs.outbox import Outbox
from onceward.jobs.repository import Repository
from onceward.pubsub.broker import MAX_MESSAGES, Broker
from onceward.pubsub.names import Names

log = logging.getLogger(__name__)

#: One pull waits at Pub/Sub while another's messages are being stored.
_PULLS_PER_TYPE = 2
_FIRST_PAUSE_SECONDS = 0.1
_LONGEST_PAUSE_SECONDS = 10.0
_LAST_PUBLISH_SECONDS = 10.0


class Bridge:
    """Use it in `with`, beside a worker. `pull_batch=0` only publishes, for push subscriptions."""

    def __init__(self, repository: Repository, names: Names, *, pull_batch: int = 500) -> None:
        if not 0 <= pull_batch <= MAX_MESSAGES:
            raise ConfigurationError(f"pull_batch must be from 0 to {MAX_MESSAGES:,}.")
        self._repository = repository
        self._pull_batch = pull_batch
        self._requests = {name: names.requests(repository.id, name) for name in repository.handlers}
        self._responses = names.responses(repository.id)
        for paths in zip(*self._requests.values(), self._responses, strict=True):
            if len(set(paths)) < len(paths):
                raise ConfigurationError(
                    "Each job type needs a topic and subscription of its own, apart from those of "
                    "the responses. Put {type} in the names for requests."
                )
        self._pulled = {name: paths[1] for name, paths in self._requests.items() if pull_batch}
        self._stopping = threading.Event()
        self._pullers: list[threading.Thread] = []
        #: Held by each puller while it has messages that it has not answered for.
        self._busy: list[threading.Lock] = []

    def setup(self) -> list[tuple[str, str]]:
        """Create the topics and subscriptions that are missing, and give the paths of all."""
        pairs = [*self._requests.values(), self._responses]
        with closing(Broker()) as broker:
            for topic, subscription in pairs:
                broker.create(topic, subscription)
        return pairs

    def check(self) -> None:
        """Raise `ConfigurationError` if a topic or subscription is known to be missing."""
        with closing(Broker()) as broker:
            broker.check(self._responses[0], self._pulled.values())

    def start(self) -> Self:
        self.check()
        self._repository.declare()
        # A batch is stored whole, so one larger than the queue would never get in.
        self._pull_batch = min(self._pull_batch, self._repository.record().max_queued)
        self._broker = broker = Broker()
        self._outbox = Outbox(self._repository, partial(broker.publish, self._responses[0]))
        self._publisher = _thread(self._publish_until_stopped)
        for job_type, subscription in [*self._pulled.items()] * _PULLS_PER_TYPE:
            self._busy.append(threading.Lock())
            pull = partial(self._pull, job_type, subscription, self._busy[-1])
            self._pullers.append(_thread(partial(self._repeat, pull)))
        return self

    def stop(self) -> None:
        """Stop pulling, and publish what is ready. The rest stays in the outbox."""
        self._stopping.set()
        for busy in self._busy:
            with busy:
                pass
        self._broker.stop_pulling()
        self._publisher.join(_LAST_PUBLISH_SECONDS)
        self._broker.close()
        for thread in (self._publisher, *self._pullers):
            thread.join()

    def __enter__(self) -> Self:
        return self.start()

    def __exit__(self, *exception: object) -> None:
        self.stop()

    def _pull(self, job_type: str, subscription: str, busy: threading.Lock) -> None:
        messages = self._broker.pull(subscription, self._pull_batch)
        with busy:
            try:
                if messages:
                    self._repository.receive(job_type, list(messages.values()))
            except Exception:
                self._broker.give_back(subscription, list(messages))
                raise
            self._broker.acknowledge(subscription, list(messages))

    def _publish_until_stopped(self) -> None:
        self._repeat(partial(self._publish, wait_seconds=0.5))
        deadline = time.monotonic() + _LAST_PUBLISH_SECONDS
        try:
            while time.monotonic() < deadline and self._publish(wait_seconds=0):
                pass
        except Exception as error:
            log.warning("Responses stay in the outbox for the next worker: %s", error)

    def _publish(self, wait_seconds: float) -> bool:
        if not self._outbox.has_work(wait_seconds):
            return False
        if not self._outbox.send_page():
            time.sleep(_FIRST_PAUSE_SECONDS)
        return True

    def _repeat(self, step: Callable[[], object]) -> None:
        pause = 0.0
        while not self._stopping.wait(pause):
            try:
                step()
                pause = 0.0
            except Exception as error:
                pause = min(max(pause * 2, _FIRST_PAUSE_SECONDS), _LONGEST_PAUSE_SECONDS)
                if not self._stopping.is_set():
                    trace = not isinstance(error, OncewardError)
                    log.warning("Trying again in %.1f s: %s", pause, error, exc_info=trace)


def _thread(work: Callable[[], None]) -> threading.Thread:
    thread = threading.Thread(target=work, name="onceward-pubsub", daemon=True)
    thread.start()
    return thread
