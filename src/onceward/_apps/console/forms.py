"""Forms that change something. Each is applied once, and a refusal keeps what was typed."""

import hmac
import secrets
from collections.abc import Awaitable, Callable
from typing import NamedTuple, TypedDict
from urllib.parse import parse_qsl

from starlette.datastructures import ImmutableMultiDict
from starlette.requests import Request
from starlette.responses import Response

from onceward._apps.console.session import Session
from onceward._apps.console.visit import Visit
from onceward._base.errors import Conflict, InvalidInput, OncewardError
from onceward._base.fingerprint import digest
from onceward._core.instance import Onceward
from onceward._http.asgi_io import read_body
from onceward._http.body import Body

Form = ImmutableMultiDict[str, str]

#: Larger results go through the command line.
_MAX_FORM_BYTES = 1024 * 1024
_REMEMBERED_SECONDS = 3600


class Forged(OncewardError):
    code = "forged_request"
    status = 403


class Done(NamedTuple):
    #: The page to show next, and what to say above it.
    address: str
    news: str


class Action(NamedTuple):
    template: str
    #: Gives what the template shows of the thing to be changed.
    look: Callable[[Visit, Form], Awaitable[dict[str, object]]]
    apply: Callable[[Visit, Form], Awaitable[Done]]


class Signature(TypedDict):
    who: str
    why: str


class Actions:
    def __init__(self, own: Onceward) -> None:
        """`own` keeps the console's keys, apart from those of any org."""

        @own.idempotent(
            "form",
            key=lambda sent: sent,
            ignore=["apply"],
            retry_on=Exception,
            retention=_REMEMBERED_SECONDS,
        )
        async def apply_once(sent: str, apply: Callable[[], Awaitable[Done]]) -> Done:
            return await apply()

        self._apply_once = apply_once

    async def serve(self, action: Action, visit: Visit, form: Form) -> Response:
        """A form with no `csrf` is only shown: a list's selection, or one that led to a sign-in."""
        refusal: OncewardError | None = None
        if "csrf" in form:
            try:
                check_csrf(form, visit.session)
                # Each showing of a form has a `nonce`, so only a second click sends the same.
                sent = digest(visit.here(), str(form.multi_items())).hex()
                done = await self._apply_once(sent, lambda: action.apply(visit, form))
                return visit.redirect(*done)
            except (InvalidInput, Conflict, Forged) as error:
                refusal = error
        return visit.page(
            action.template,
            refusal.status if refusal else 200,
            form=form,
            nonce=secrets.token_hex(16),
            error=str(refusal or ""),
            **await action.look(visit, form),
        )


async def read_form(request: Request) -> Form:
    if request.method != "POST":
        return Form()
    if request.headers.get("sec-fetch-site", "same-origin") not in ("same-origin", "none"):
        raise Forged("This form came from another site, so nothing changed.")
    body = Body(_MAX_FORM_BYTES)
    await read_body(request.receive, body.add)
    with body.open() as content:
        return Form(parse_qsl(content.read().decode(errors="replace"), keep_blank_values=True))


def check_csrf(form: Form, session: Session) -> None:
    if not hmac.compare_digest(form.get("csrf", "").encode(), session.csrf.encode()):
        raise Forged("This form is from another session, so nothing changed. Send it again.")


def signature(visit: Visit, form: Form) -> Signature:
    name, token = form.get("who", "").strip(), f"token {visit.session.access.name}"
    return {"who": f"{name} ({token})" if name else token, "why": form.get("why", "")}
