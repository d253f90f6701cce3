"""The feed as an iterator."""

from collections.abc import AsyncIterator, Iterator

from onceward._base.errors import InvalidInput
from onceward._base.waiting import operation
from onceward._core.events.model import FeedEvent
from onceward._core.events.reader import FeedReader
from onceward._core.mechanism import check_limit

_FOLLOW_WAIT_SECONDS = 60


class Feed:
    """Accepted events in order, for `for` and for `async for`.

    A consumer's cursor is saved when the loop comes back for more than the page that it has. So an
    event is never skipped, and those of one page come again if the loop ends in the middle of it.
    """

    def __init__(
        self, log: FeedReader, after: str | None, consumer: str | None, follow: bool, page_size: int
    ) -> None:
        if after is not None and consumer is not None:
            raise InvalidInput("Pass after or consumer, not both: a consumer has its own cursor.")
        #: Reading after this gives the event that follows the last one handed out.
        self.cursor = after
        self._log = log
        self._consumer = consumer
        self._saved: str | None = None
        self._follow = follow
        self._page_size = check_limit(page_size)

    def __iter__(self) -> Iterator[FeedEvent]:
        while events := self._next_page():
            for event in events:
                self.cursor = event.cursor
                yield event

    async def __aiter__(self) -> AsyncIterator[FeedEvent]:
        while events := await self._next_page.aio():
            for event in events:
                self.cursor = event.cursor
                yield event

    @operation
    async def save(self) -> None:
        """Record that the consumer is done with every event handed out so far."""
        if self._consumer is not None and self.cursor is not None and self.cursor != self._saved:
            cursor = self.cursor
            await self._log.save_cursor.aio(self._consumer, cursor, previous=self._saved)
            self._saved = cursor

    @operation
    async def _next_page(self) -> list[FeedEvent]:
        if self._consumer is not None and self._saved is None:
            self.cursor = self._saved = await self._log.cursor_of.aio(self._consumer)
        await self.save.aio()
        wait = _FOLLOW_WAIT_SECONDS if self._follow else 0
        while True:
            page = await self._log.poll.aio(self.cursor, self._page_size, wait=wait)
            if page:
                return page
            self.cursor = page.next  # It may be past events that were voided or erased.
            await self.save.aio()
            if not self._follow:
                return []
