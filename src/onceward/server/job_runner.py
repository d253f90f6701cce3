"""Runs the repositories of `serve --jobs` inside the server."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from onceward.instance import Onceward
from onceward.server.settings import Settings


@asynccontextmanager
async def running_jobs(once: Onceward, settings: Settings) -> AsyncIterator[None]:
    yield
