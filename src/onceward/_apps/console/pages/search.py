"""Everything that an org's store knows by one piece of text."""

from collections.abc import Awaitable, Callable, Sequence

from starlette.responses import RedirectResponse, Response

from onceward._apps.console.rendering import url
from onceward._apps.console.visit import ROWS, View, Visit
from onceward._base.errors import InvalidInput, NotFound
from onceward._core.instance import Onceward

#: Takes the text, how many records to give, and where to go on.
_Finder = Callable[[Onceward, str, int, str | None], Awaitable[Sequence[object]]]

_PREVIEW_ROWS = 10


async def search(visit: Visit) -> Response:
    """A few records of each kind, or with `kind`, a page of one."""
    text, only = visit.text("q"), visit.option("kind")
    finders = _KEY_FINDERS | (_OTHER_FINDERS if visit.session.beyond_keys else {})
    limit, after = (ROWS, visit.option("after")) if only else (_PREVIEW_ROWS, None)
    found: dict[str, Sequence[object]] = {}
    for kind, find in finders.items():
        if text and only in (None, kind):
            try:
                found[kind] = await find(visit.once, text, limit, after)
            except (InvalidInput, NotFound):  # Text that cannot be one kind of id may be another.
                continue
    if text != text.strip() and not any(found.values()):  # Pasting often brings spaces along.
        return RedirectResponse(url("/search", q=text.strip()), 303)
    return visit.page("search", q=text, found=found)


async def _customers(once: Onceward, text: str, limit: int, after: str | None) -> Sequence[object]:
    owners = await once.customers.match.aio([text])
    return [await once.customers.get.aio(id) for id in owners.values()]


async def _unmatched(once: Onceward, text: str, limit: int, after: str | None) -> Sequence[object]:
    return (await once.events.unmatched.aio(prefix=text, limit=limit, after=after)).names


async def _resources(once: Onceward, text: str, limit: int, after: str | None) -> Sequence[object]:
    return [await once.resources.find.aio(text) or await once.resources.get.aio(text)]


_KEY_FINDERS: dict[str, _Finder] = {
    "keys": lambda once, text, limit, after: once.keys.find.aio(text, limit),
    "changes": lambda once, text, limit, after: once.changes.list.aio(text, limit, after=after),
}
_OTHER_FINDERS: dict[str, _Finder] = {
    "events": lambda once, text, limit, after: once.events.search.aio([text]),
    "customers": _customers,
    "unmatched": _unmatched,
    "letters": lambda once, text, limit, after: once.events.dead_letters.aio(text, limit),
    "jobs": lambda once, text, limit, after: once.jobs.search.aio(text, limit, after=after),
    "discards": lambda once, text, limit, after: once.jobs.discards.aio(text, limit, after=after),
    "resources": _resources,
}
VIEWS: dict[str, View] = {"/search": search}
