"""Runs repositories: inside the server for `serve --jobs`, and by themselves for `worker`."""

import asyncio
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import ExitStack, asynccontextmanager, contextmanager

from onceward._apps.server.settings import JobSettings, Settings
from onceward._base.errors import ConfigurationError
from onceward._core.instance import Onceward, internals
from onceward._core.jobs.loading import check_same_store, load_repository
from onceward._core.jobs.repository import Repository, stored_of
from onceward._core.jobs.worker import Worker, stop_all
from onceward._integrations.pubsub.bridge import Bridge


@contextmanager
def running(repositories: Sequence[Repository], settings: JobSettings) -> Iterator[list[Worker]]:
    workers = [_worker(repository, settings) for repository in repositories]
    with ExitStack() as bridges:
        if names := settings.pubsub:
            for repository in repositories:
                bridges.enter_context(Bridge(repository, names, pull_batch=settings.pull_batch))
        try:
            for worker in workers:
                worker.start()
            yield workers
        finally:  # The workers stop first, so that their last responses are published.
            stop_all(workers, settings.drain_seconds)


@asynccontextmanager
async def running_jobs(once: Onceward, settings: Settings) -> AsyncIterator[None]:
    stack = ExitStack()
    if settings.jobs.repositories:
        jobs = running(_repositories(once, settings), settings.jobs)
        await asyncio.to_thread(stack.enter_context, jobs)
    try:
        yield
    finally:
        await asyncio.to_thread(stack.close)


def check_jobs(once: Onceward, settings: Settings) -> None:
    """Raise now what would stop each of the server's processes as it starts."""
    for repository in _repositories(once, settings):
        _worker(repository, settings.jobs)
        repository.declare()
        if names := settings.jobs.pubsub:
            Bridge(repository, names, pull_batch=settings.jobs.pull_batch).check()


def _worker(repository: Repository, settings: JobSettings) -> Worker:
    return repository.worker(concurrency=settings.concurrency, lease=settings.lease_seconds)


def _repositories(once: Onceward, settings: Settings) -> list[Repository]:
    """The handlers move to the server's own objects, so that a request wakes their worker."""
    repositories = []
    for target in settings.jobs.repositories:
        loaded = load_repository(target, settings.url)
        check_same_store(loaded, internals(once).store.backend.location)
        theirs = stored_of(loaded)
        if theirs.key_ids != internals(once).store.cipher.key_ids:
            raise ConfigurationError(
                f"{target} has other encryption keys than the server. "
                "Give both their keys in ONCEWARD_ENCRYPTION_KEYS."
            )
        own = once.org(theirs.org).jobs.repository(loaded.id)
        stored_of(own).handlers |= theirs.handlers
        declared = theirs.declaration
        stored_of(own).configure(declared.prefix, declared.max_queued, declared.retention_ms)
        repositories.append(own)
    return repositories
