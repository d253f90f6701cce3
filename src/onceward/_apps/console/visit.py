"""One request from a signed-in operator, as the pages see it."""

import hmac
from collections.abc import Awaitable, Callable
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any, NamedTuple
from urllib.parse import quote, unquote

from starlette.requests import Request
from starlette.responses import RedirectResponse, Response

from onceward._apps.console.rendering import ROOT, render, url
from onceward._apps.console.session import Session, set_cookie
from onceward._base.errors import InvalidInput
from onceward._base.times import from_ms
from onceward._core.instance import Onceward, internals
from onceward._core.mechanism import Page

#: How many records a list shows at a time.
ROWS = 50
#: How long a page looks through records that no index leads to.
SCAN_SECONDS = 0.08

_YEARS = range(1971, 9999)
_NEWS_COOKIE = "onceward_news"
_NEWS_SECONDS = 60
#: A cookie holds about 4,000 bytes, and a character may take 12.
_MAX_NEWS_LENGTH = 300


class Visit(NamedTuple):
    request: Request
    session: Session

    @property
    def once(self) -> Onceward:
        return self.session.once

    def option(self, name: str) -> str | None:
        """A parameter of the query. A form sends its blank fields too, which mean nothing."""
        return self.request.query_params.get(name) or None

    def text(self, name: str) -> str:
        return self.option(name) or ""

    def moment(self, name: str) -> datetime | None:
        """What a date or time field holds, in UTC."""
        if (text := self.option(name)) is None:
            return None
        with suppress(ValueError):
            if (moment := datetime.fromisoformat(text)).year in _YEARS:
                return moment if moment.tzinfo else moment.replace(tzinfo=UTC)
        raise InvalidInput(f"{name} must be a date, such as 2027-01-31, not {text!r:.40}.")

    async def store_time(self) -> datetime:
        return from_ms(await internals(self.once).store.read(lambda tx: tx.now))

    def here(self, **changes: object) -> str:
        return address_of(self.request, **changes)

    def page(self, template: str, status: int = 200, /, **values: object) -> Response:
        seal, _, quoted = self.request.cookies.get(_NEWS_COOKIE, "").partition(":")
        news = unquote(quoted) if seal == self._seal(self.here(), quoted) else ""
        response = render(template, status, visit=self, news=news, **values)
        return set_cookie(self.request, response, _NEWS_COOKIE, "", 0) if news else response

    def go_on_if_empty(self, response: Response, page: Page[Any], **changes: object) -> Response:
        """Have the browser go on with a search that ran out of time before it found anything."""
        if page.next and not page:
            response.headers["refresh"] = f"0; url={self.here(after=page.next, **changes)}"
        return response

    def redirect(self, address: str, news: str) -> Response:
        """The news shows once, on that page alone, so it never stands above a later state."""
        quoted = quote(news[:_MAX_NEWS_LENGTH], safe="")
        cookie = f"{self._seal(address, quoted)}:{quoted}"
        response = RedirectResponse(address, 303)
        return set_cookie(self.request, response, _NEWS_COOKIE, cookie, _NEWS_SECONDS)

    def _seal(self, address: str, news: str) -> str:
        return hmac.digest(self.session.csrf.encode(), f"{address} {news}".encode(), "sha256").hex()


View = Callable[[Visit], Awaitable[Response]]


def address_of(request: Request, /, **changes: object) -> str:
    """A request's own address, with these parameters of its query changed."""
    return url(request.scope["path"].removeprefix(ROOT), **{**request.query_params, **changes})
