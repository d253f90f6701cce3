"""The console's routes, and the sign-in that guards them."""

import logging
from collections.abc import Awaitable, Callable
from importlib import resources

from starlette.requests import ClientDisconnect, Request
from starlette.responses import RedirectResponse, Response
from starlette.routing import BaseRoute, Route

from onceward.console import pages
from onceward.console.rendering import page, url
from onceward.console.session import ROOT, Identify, Session, Sessions, read_form
from onceward.errors import Forbidden, NotFound, OncewardError, Unauthorized
from onceward.instance import Onceward
from onceward.tokens import Scope

log = logging.getLogger(__name__)

Page = Callable[[Request, Session], Awaitable[Response]]
Endpoint = Callable[[Request], Awaitable[Response]]


def console_routes(once: Onceward, identify: Identify) -> list[BaseRoute]:
    sessions = Sessions(once, identify)

    def signed_in(serve: Page, scope: Scope = "admin") -> Endpoint:
        async def endpoint(request: Request) -> Response:
            session = None
            try:
                session = await sessions.resume(request)
                session.access.require(scope)
                return await serve(request, session)
            except Unauthorized:
                return _to_sign_in(request)
            except OncewardError as error:
                return _failure(session, error)
            except ClientDisconnect:
                return Response(status_code=400)

        return endpoint

    async def sign_in(request: Request) -> Response:
        # Only a page of the console's own may follow, or a link could lead on to any site.
        rest = request.query_params.get("next", "")
        rest = rest if rest.startswith(("/", "?")) and ".." not in rest.partition("?")[0] else ""
        if request.method != "POST":
            return page("sign_in", None, next=rest or None, error="")
        try:
            secret = (await read_form(request, None)).get("token", "").strip()
            return await sessions.begin(request, RedirectResponse(ROOT + rest, 303), secret)
        except (Unauthorized, Forbidden) as error:
            log.warning("A sign-in to the console was refused")
            return page("sign_in", None, error.status, next=rest or None, error=str(error))
        except OncewardError as error:
            return _failure(None, error)
        except ClientDisconnect:
            return Response(status_code=400)

    async def sign_out(request: Request, session: Session) -> Response:
        await read_form(request, session.csrf)
        return await sessions.end(request, RedirectResponse(url("/sign-in"), 303))

    beyond_keys = [
        Route(url("/usage"), signed_in(pages.usage, "read")),
        Route(url("/jobs"), signed_in(pages.jobs, "read")),
    ]
    return [
        Route(ROOT, signed_in(pages.overview, "read")),
        Route(url("/"), lambda request: RedirectResponse(ROOT)),
        Route(url("/sign-in"), sign_in, methods=["GET", "POST"]),
        Route(url("/sign-out"), signed_in(sign_out, "read"), methods=["POST"]),
        Route(url("/search"), signed_in(pages.search, "read")),
        Route(url("/keys"), signed_in(pages.keys, "read")),
        Route(url("/keys/{action}"), signed_in(pages.confirm, "admin")),
        Route(url("/keys/{action}"), signed_in(pages.settle, "admin"), methods=["POST"]),
        Route(url("/changes"), signed_in(pages.changes, "read")),
        *([] if once.store.backend.keys_only else beyond_keys),
        _asset("console.css", "text/css"),
        _asset("icon.svg", "image/svg+xml"),
        Route(url("/{rest:path}"), signed_in(_no_such_page, "read")),
    ]


def _to_sign_in(request: Request) -> Response:
    query = request.url.query
    rest = request.scope["path"].removeprefix(ROOT) + (f"?{query}" if query else "")
    back_to = None if rest in ("", "/sign-out") else rest
    return RedirectResponse(url("/sign-in", next=back_to), 303)


async def _no_such_page(request: Request, session: Session) -> Response:
    raise NotFound("The console has no such page.")


def _failure(session: Session | None, error: OncewardError) -> Response:
    message = str(error)
    if error.status >= 500:  # The cause may name hosts and files, which are for the log.
        log.warning("The console could not use the store: %s", error)
        message = "The store cannot be used just now. The server's log has the cause."
    return page("failure", session, error.status, message=message)


def _asset(name: str, media_type: str) -> Route:
    content = (resources.files(__package__) / "static" / name).read_bytes()
    headers = {"cache-control": "max-age=300", "x-content-type-options": "nosniff"}
    return Route(
        url(f"/{name}"), Response(content, headers=headers, media_type=media_type), methods=["GET"]
    )
