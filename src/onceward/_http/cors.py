"""Lets a browser read the replies that never pass through the application's CORS middleware.

Only the application knows which origins it allows. So we put the question that the browser has
just put itself, a preflight, which has no body and no credentials.
"""

import logging

from onceward._core.keys.outcome import Headers, Outcome
from onceward._http.arrival import Arrival
from onceward._http.head import Head

log = logging.getLogger(__name__)

ALLOW_ORIGIN = b"access-control-allow-origin"
_GRANT = (ALLOW_ORIGIN, b"access-control-allow-credentials")
_EXPOSED = (b"access-control-expose-headers", b"idempotent-replayed, retry-after, x-should-retry")
_VARY = (b"vary", b"Origin")
_MAX_ORIGINS = 1000


def grant_in(headers: Headers) -> Headers:
    """The headers by which a reply admits its request's origin."""
    grant = [(name.lower(), value) for name, value in headers if name.lower() in _GRANT]
    return [*grant, _EXPOSED, _VARY] if ALLOW_ORIGIN in dict(grant) else []


class Grants:
    """What a service last granted to each origin, for errors that say it cannot be asked."""

    def __init__(self) -> None:
        self._by_origin: dict[bytes, Headers] = {}

    def learn(self, reply: Headers) -> None:
        """The reply's headers are named in lower case."""
        if ALLOW_ORIGIN in dict(reply):
            grant = grant_in(reply)
            if len(self._by_origin) >= _MAX_ORIGINS:
                del self._by_origin[next(iter(self._by_origin))]
            self._by_origin[dict(grant)[ALLOW_ORIGIN]] = grant

    def to(self, origin: bytes | None) -> Headers:
        return (self._by_origin.get(origin) or self._by_origin.get(b"*", [])) if origin else []


async def readable(arrival: Arrival, reply: Outcome) -> Outcome:
    """Our refusal or replay, with the application's grant to this request's origin."""
    head = arrival.head
    origin = head.last.get(b"origin")
    if origin is None or dict(reply.headers).get(ALLOW_ORIGIN) in (origin, b"*"):
        return reply
    headers = [header for header in reply.headers if header[0] not in _GRANT]
    if _is_foreign(origin, head):
        question = [
            (b"host", head.last.get(b"host", b"")),
            (b"origin", origin),
            (b"access-control-request-method", head.method.encode()),
        ]
        try:
            # With no grant here, a CORS middleware further out may yet add one.
            headers += grant_in(await arrival.preflight(question)) or [_EXPOSED]
        except Exception as error:
            log.warning("The application did not answer a CORS preflight: %r", error)
    return Outcome(reply.status, headers, reply.body)


def _is_foreign(origin: bytes, head: Head) -> bool:
    if site := head.last.get(b"sec-fetch-site"):
        return site != b"same-origin"
    return origin.partition(b"://")[2] != head.last.get(b"host")
