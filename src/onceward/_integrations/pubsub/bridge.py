"""Carries requests from Pub/Sub into a repository, and its responses back."""

import logging
import threading
import time
from collections.abc import Callable
from contextlib import closing
from functools import partial
from typing import Self

from onceward._base.errors import ConfigurationError, OncewardError
from onceward._base.waiting import run_blocking
from onceward._core.jobs.outbox import Outbox
from onceward._core.jobs.repository import Repository, stored_of
from onceward._integrations.pubsub.broker import MAX_MESSAGES, Broker, pauses
from onceward._integrations.pubsub.held import Held
from onceward._integrations.pubsub.names import Names

log = logging.getLogger(__name__)

#: One pull waits at Pub/Sub while another's messages are being stored.
_PULLS_PER_TYPE = 2
_OTHER_PUBLISHER_SECONDS = 0.1
_LAST_PUBLISH_SECONDS = 10.0


class Bridge:
    """Use it in `with`, beside a worker. `pull_batch=0` only publishes, for push subscriptions."""

    def __init__(self, repository: Repository, names: Names, *, pull_batch: int = 500) -> None:
        if not 0 <= pull_batch <= MAX_MESSAGES:
            raise ConfigurationError(f"pull_batch must be from 0 to {MAX_MESSAGES:,}.")
        self._repository = stored = stored_of(repository)
        self._pull_batch = pull_batch
        self._requests = {name: names.requests(repository.id, name) for name in stored.handlers}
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
        """Raise `ConfigurationError` if a topic or subscription is missing or closed to us."""
        with closing(Broker()) as broker:
            broker.check(self._responses[0], self._pulled.values())

    def start(self) -> Self:
        """Check Pub/Sub, and begin to pull and publish in the background."""
        self.check()
        run_blocking(self._repository.declare())
        # A batch is stored whole, so one larger than the queue would never get in.
        self._pull_batch = min(self._pull_batch, run_blocking(self._repository.record()).max_queued)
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
        if not (messages := self._broker.pull(subscription, self._pull_batch)):
            return
        # Giving messages back would use up their delivery attempts, so they wait here instead.
        with busy, Held(self._broker, subscription, messages) as held:

            def store() -> None:
                run_blocking(self._repository.receive(job_type, list(messages.values())))
                held.done(*messages)

            self._until_it_works(store)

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
            time.sleep(_OTHER_PUBLISHER_SECONDS)
        return True

    def _repeat(self, step: Callable[[], object]) -> None:
        while not self._stopping.is_set():
            self._until_it_works(step)

    def _until_it_works(self, step: Callable[[], object]) -> None:
        """It gives up only when the bridge stops."""
        for pause in pauses():
            try:
                step()
                return
            except Exception as error:
                if not self._stopping.is_set():
                    level = (
                        logging.ERROR if isinstance(error, ConfigurationError) else logging.WARNING
                    )
                    trace = not isinstance(error, OncewardError)
                    log.log(level, "Trying again in %.1f s: %s", pause, error, exc_info=trace)
            if self._stopping.wait(pause):
                return


def _thread(work: Callable[[], None]) -> threading.Thread:
    thread = threading.Thread(target=work, name="onceward-pubsub", daemon=True)
    thread.start()
    return thread
