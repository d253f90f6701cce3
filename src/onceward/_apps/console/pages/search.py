"""Everything that an org's store knows by one piece of text."""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any

from starlette.responses import RedirectResponse, Response

from onceward._apps.console.rendering import url
from onceward._apps.console.visit import ROWS, SCAN_SECONDS, View, Visit
from onceward._base.errors import InvalidInput, NotFound
from onceward._core.instance import Onceward
from onceward._core.mechanism import Page

#: Takes the text, how many records to give, and where to go on.
_Finder = Callable[[Onceward, str, int, str | None], Awaitable[Page[Any]]]

_PREVIEW_ROWS = 10
_MOST_SCOPES = 100
_NEWEST_LETTERS = 500


async def search(visit: Visit) -> Response:
    """A few records of each kind, or with `kind`, a page of one."""
    text, only = visit.text("q"), visit.option("kind")
    finders = _KEY_FINDERS | (_OTHER_FINDERS if visit.session.beyond_keys else {})
    limit, after = (ROWS, visit.option("after")) if only else (_PREVIEW_ROWS, None)
    found: dict[str, Page[Any]] = {}
    for kind, find in finders.items():
        if text and only in (None, kind):
            with suppress(InvalidInput, NotFound):  # What cannot be one kind of id may be another.
                found[kind] = await find(visit.once, text, limit, after)
    page = visit.page("search", q=text, found=found)
    if any(found.values()):
        return page
    if text != text.strip():  # Pasting often brings spaces along.
        return RedirectResponse(url("/search", q=text.strip()), 303)
    kind = only or "keys"
    return visit.go_on_if_empty(page, found.get(kind, Page()), kind=kind)


async def _keys(once: Onceward, text: str, limit: int, after: str | None) -> Page[Any]:
    """A whole key is found at once, however far back the scan for the others has got."""
    found = await once.keys.search.aio(text, limit, after=after, timeout=SCAN_SECONDS)
    with suppress(InvalidInput):
        exact = [] if after else await once.keys.find.aio(text, _MOST_SCOPES)
        found[:] = [*exact, *(key for key in found if key.key != text)]
    return found


async def _events(once: Onceward, text: str, limit: int, after: str | None) -> Page[Any]:
    exact = await once.events.search.aio([text])
    return Page(exact or await once.events.search_newest.aio(text, limit))


async def _customers(once: Onceward, text: str, limit: int, after: str | None) -> Page[Any]:
    for id in (await once.customers.match.aio([text])).values():
        return Page([await once.customers.get.aio(id)])
    return await once.customers.search.aio(text, limit=limit, after=after)


async def _letters(once: Onceward, text: str, limit: int, after: str | None) -> Page[Any]:
    if exact := await once.events.dead_letters.aio(text, limit, after=after):
        return exact
    newest = await once.events.dead_letters.aio(limit=_NEWEST_LETTERS)
    return Page([letter for letter in newest if letter.id.startswith(text)][:ROWS])


async def _unmatched(once: Onceward, text: str, limit: int, after: str | None) -> Page[Any]:
    return (await once.events.unmatched.aio(prefix=text, limit=limit, after=after)).names


async def _resources(once: Onceward, text: str, limit: int, after: str | None) -> Page[Any]:
    return Page([await once.resources.find.aio(text) or await once.resources.get.aio(text)])


_KEY_FINDERS: dict[str, _Finder] = {
    "keys": _keys,
    "changes": lambda once, text, limit, after: once.changes.list.aio(text, limit, after=after),
}
_OTHER_FINDERS: dict[str, _Finder] = {
    "events": _events,
    "customers": _customers,
    "unmatched": _unmatched,
    "letters": _letters,
    "jobs": lambda once, text, limit, after: once.jobs.search.aio(text, limit, after=after),
    "discards": lambda once, text, limit, after: once.jobs.discards.aio(text, limit, after=after),
    "resources": _resources,
}
VIEWS: dict[str, View] = {"/search": search}
