"""The console's routes, and the sign-in that guards them."""

import logging
from collections.abc import Awaitable, Callable
from functools import partial
from importlib import resources

from starlette.requests import ClientDisconnect, Request
from starlette.responses import RedirectResponse, Response
from starlette.routing import BaseRoute, Route

from onceward._apps.console.forms import Actions, Form, check_csrf, read_form
from onceward._apps.console.pages import jobs, keys, letters, overview, search, usage
from onceward._apps.console.rendering import ROOT, render, url
from onceward._apps.console.session import OWN_ORG, Identify, Sessions
from onceward._apps.console.visit import View, Visit, address_of
from onceward._base.errors import Forbidden, NotFound, OncewardError, Unauthorized
from onceward._core.instance import Onceward, internals, view_as
from onceward._core.tokens import Scope
from onceward._store.contract import FullBackend

log = logging.getLogger(__name__)

_Serve = Callable[[Visit, Form], Awaitable[Response]]


def console_routes(once: Onceward, identify: Identify) -> list[BaseRoute]:
    gate, actions = _Gate(Sessions(once, identify)), Actions(view_as(once, OWN_ORG))
    views, forms = overview.VIEWS | search.VIEWS | keys.VIEWS, {**keys.ACTIONS}
    if isinstance(internals(once).store.backend, FullBackend):
        views |= usage.VIEWS | letters.VIEWS | jobs.VIEWS
        forms |= usage.ACTIONS | letters.ACTIONS | jobs.ACTIONS
    return [
        *(gate.view(path, view) for path, view in views.items()),
        *(
            gate.route(path, partial(actions.serve, action), "admin", "GET", "POST")
            for path, action in forms.items()
        ),
        *(Route(path, RedirectResponse(ROOT), methods=["GET"]) for path in ("/", url("/"))),
        Route(url("/sign-in"), gate.sign_in, methods=["GET", "POST"]),
        gate.route("/sign-out", gate.sign_out, "read", "POST"),
        _asset("console.css", "text/css"),
        _asset("icon.svg", "image/svg+xml"),
        gate.view("/{rest:path}", _no_such_page),
    ]


class _Gate:
    def __init__(self, sessions: Sessions) -> None:
        self._sessions = sessions

    def view(self, path: str, view: View) -> Route:
        return self.route(path, lambda visit, form: view(visit), "read", "GET")

    def route(self, path: str, serve: _Serve, scope: Scope, *methods: str) -> Route:
        async def endpoint(request: Request) -> Response:
            visit, form = None, Form()
            try:
                form = await read_form(request)
                visit = Visit(request, await self._sessions.resume(request))
                visit.session.access.require(scope)
                return await serve(visit, form)
            except Unauthorized:
                return _ask_to_sign_in(request, form)
            except OncewardError as error:
                return _failure(request, visit, form, error)
            except ClientDisconnect:
                return Response(status_code=400)

        return Route(url(path), endpoint, methods=list(methods))

    async def sign_in(self, request: Request) -> Response:
        # Only a page of the console's own may follow, or a link could lead on to any site.
        rest = request.query_params.get("next", "")
        rest = rest if rest.startswith(("/", "?")) and ".." not in rest.partition("?")[0] else ""
        form = Form()
        try:
            form = await read_form(request)
            if "token" not in form:
                return _sign_in_page(rest, form)
            # With 307, the browser sends the fields that were kept on to their own page.
            onward = RedirectResponse(ROOT + rest, 307 if _typed(form) else 303)
            return await self._sessions.begin(request, onward, form["token"].strip())
        except (Unauthorized, Forbidden) as error:
            log.warning("A sign-in to the console was refused")
            return _sign_in_page(rest, form, error)
        except OncewardError as error:
            return _sign_in_page(rest, form, error)
        except ClientDisconnect:
            return Response(status_code=400)

    async def sign_out(self, visit: Visit, form: Form) -> Response:
        check_csrf(form, visit.session)
        return await self._sessions.end(visit.request, RedirectResponse(url("/sign-in"), 303))


def _ask_to_sign_in(request: Request, form: Form) -> Response:
    rest = address_of(request).removeprefix(ROOT)
    if _typed(form):
        return _sign_in_page(rest, form)
    return RedirectResponse(url("/sign-in", next=None if rest in ("", "/sign-out") else rest), 303)


def _sign_in_page(rest: str, form: Form, error: OncewardError | None = None) -> Response:
    status, message = (error.status, _message(error)) if error else (200, "")
    return render("sign_in", status, next=rest or None, error=message, kept=_typed(form))


def _typed(form: Form) -> list[tuple[str, str]]:
    return [field for field in form.multi_items() if field[0] not in ("csrf", "token")]


def _failure(request: Request, visit: Visit | None, form: Form, error: OncewardError) -> Response:
    return render(
        "failure",
        error.status,
        visit=visit,
        message=_message(error),
        form=form,
        retry_at=address_of(request) if error.status >= 500 else None,
    )


def _message(error: OncewardError) -> str:
    if error.status < 500:
        return str(error)
    log.warning("The console could not use the store: %s", error)  # It may name hosts and files.
    return "The store cannot be used just now. The server's log has the cause."


async def _no_such_page(visit: Visit) -> Response:
    raise NotFound("The console has no such page.")


def _asset(name: str, media_type: str) -> Route:
    content = (resources.files(__package__) / "static" / name).read_bytes()
    headers = {"cache-control": "max-age=300", "x-content-type-options": "nosniff"}
    return Route(
        url(f"/{name}"), Response(content, headers=headers, media_type=media_type), methods=["GET"]
    )
