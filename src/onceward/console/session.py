"""Who is signed in, and whether a form really came from them.

The cookie carries the token itself and is checked on each request. So any worker can serve it,
nothing in the store can forge it, and revoking the token ends the session at once.
"""

import hmac
from collections.abc import Awaitable, Callable
from typing import NamedTuple
from urllib.parse import parse_qsl, quote, unquote

from starlette.requests import Request
from starlette.responses import Response

from onceward.asgi import read_body
from onceward.errors import OncewardError
from onceward.http.body import Body
from onceward.instance import Onceward

#: Gives the org and the name of the token with a secret, or raises `Unauthorized`.
Identify = Callable[[str], Awaitable[tuple[str, str]]]

ROOT = "/console"

_COOKIE = "onceward_console"
_SESSION_SECONDS = 12 * 3600
#: Larger results go through the CLI.
_MAX_FORM_BYTES = 512 * 1024


class Forged(OncewardError):
    code = "forged_request"
    status = 403


class Session(NamedTuple):
    #: The store as the token's org sees it.
    once: Onceward
    token_name: str
    csrf: str


def secret_of(request: Request) -> str:
    return unquote(request.cookies.get(_COOKIE, ""))


def csrf_for(secret: str) -> str:
    return hmac.new(secret.encode(), b"onceward console form", "sha256").hexdigest()


def remember(request: Request, response: Response, secret: str | None) -> Response:
    """Begin a session, or with None end it."""
    response.set_cookie(
        _COOKIE,
        quote(secret or "", safe=""),
        max_age=_SESSION_SECONDS if secret else 0,
        path=ROOT,
        secure=request.url.scheme == "https",
        httponly=True,
        samesite="lax",  # A link in an alert opens signed in. Other sites' forms carry no cookie.
    )
    return response


async def read_form(request: Request, csrf: str | None) -> dict[str, str]:
    """The fields of a form of our own. Only the sign-in form has no `csrf` to show."""
    body = Body(_MAX_FORM_BYTES)
    await read_body(request.receive, body.add)
    form = dict(parse_qsl(body.open().read().decode(errors="replace")))
    ours = request.headers.get("sec-fetch-site", "same-origin") in ("same-origin", "none")
    if not ours or (csrf and not hmac.compare_digest(form.get("csrf", "").encode(), csrf.encode())):
        raise Forged("This form did not come from your session, so nothing changed. Reload it.")
    return form
