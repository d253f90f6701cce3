"""The pages that a signed-in operator sees."""

from contextlib import suppress
from typing import Any

from starlette.requests import Request
from starlette.responses import RedirectResponse, Response

from onceward import jsontext
from onceward.console.chart import lay_out
from onceward.console.rendering import page, url
from onceward.console.session import Session, read_form
from onceward.console.story import MAX_KEYS, story_of
from onceward.errors import Conflict, InvalidInput, NotFound, StoreUnavailable
from onceward.operations.keys import STATES, Key
from onceward.store.contract import Transaction

ROWS = 100
_JOB_ROWS = 50
_PREVIEW_ROWS = 5
_TIME_FORMATS = {"hour": "%H:%M", "day": "%H:%M", "month": "%b %d"}
_read_json = jsontext.Reader(object).parse


async def overview(request: Request, session: Session) -> Response:
    once = session.once
    period: Any = request.query_params.get("period", "day")
    mechanism = request.query_params.get("mechanism")
    if once.internals.meter.pending:
        with suppress(StoreUnavailable):  # A store that takes no writes can still be read.
            await once.counters.flush.aio()

    def look(tx: Transaction) -> dict[str, object]:
        history = once.counters.history.within(tx, period)
        return {
            "chart": lay_out(history, mechanism, _TIME_FORMATS[period]),
            "mechanisms": sorted({name for interval in history for name, _ in interval.counts}),
            "unknown": once.keys.list.within(tx, "unknown", _PREVIEW_ROWS),
            "changes": once.changes.list.within(tx, limit=_PREVIEW_ROWS),
        }

    seen = await once.store.read(look)
    seen["attention"] = await once.internals.inspector.attention()
    return page("overview", session, period=period, mechanism=mechanism, **seen)


async def keys(request: Request, session: Session) -> Response:
    state: Any = request.query_params.get("state")
    found = await session.once.keys.list.aio(state, ROWS)
    return page("keys", session, keys=found, state=state, states=STATES, limit=ROWS)


async def usage(request: Request, session: Session) -> Response:
    events = session.once.events
    unmatched = await events.unmatched.aio(limit=ROWS)
    letters = await events.dead_letters.aio(limit=ROWS)
    return page("usage", session, unmatched=unmatched, letters=letters, limit=ROWS)


async def jobs(request: Request, session: Session) -> Response:
    jobs = session.once.jobs

    def look(tx: Transaction) -> dict[str, object]:
        return {
            "depth": jobs.depth.within(tx),
            "discards": jobs.discards.within(tx, limit=_JOB_ROWS),
            "jobs": jobs.list.within(tx, limit=_JOB_ROWS),
        }

    return page("jobs", session, limit=_JOB_ROWS, **await session.once.store.read(look))


async def changes(request: Request, session: Session) -> Response:
    found = await session.once.changes.list.aio(limit=ROWS)
    return page("changes", session, changes=found, limit=ROWS)


async def search(request: Request, session: Session) -> Response:
    once, text = session.once, request.query_params.get("q", "")
    story = await once.store.read(lambda tx: story_of(once, tx, text))
    if not story and text != text.strip():  # Pasting often brings spaces along.
        return RedirectResponse(url("/search", q=text.strip()), 303)
    done = request.query_params.get("done")
    return page("search", session, q=text, story=story, done=done, limit=MAX_KEYS)


async def confirm(request: Request, session: Session) -> Response:
    return _confirmation(request, session, await _chosen_key(request, session), {})


async def settle(request: Request, session: Session) -> Response:
    form = await read_form(request, session.csrf)
    key = await _chosen_key(request, session)
    action = request.path_params["action"]
    name = form.get("who", "").strip()
    token = f"token {session.token_name}"
    terms: dict[str, Any] = {
        "why": form.get("why", ""),
        "who": f"{name} ({token})" if name else token,
        "scope": key.scope,
        "if_version": form.get("version", ""),
        "force": "force" in form,
    }
    try:
        if action == "release":
            await session.once.keys.release.aio(key.key, **terms)
        else:
            result = _read_json(form.get("result", "").encode())
            await session.once.keys.resolve.aio(key.key, result, status=_status(form), **terms)
    except (InvalidInput, Conflict) as error:
        return _confirmation(request, session, await _chosen_key(request, session), form, error)
    return RedirectResponse(url("/search", q=key.key, done=action), 303)


async def _chosen_key(request: Request, session: Session) -> Key:
    if request.path_params["action"] not in ("resolve", "release"):
        raise NotFound("A key can be resolved or released.")
    query = request.query_params
    return await session.once.keys.get.aio(query.get("key", ""), scope=query.get("scope"))


def _confirmation(
    request: Request,
    session: Session,
    key: Key,
    form: dict[str, str],
    error: InvalidInput | Conflict | None = None,
) -> Response:
    return page(
        "settle",
        session,
        error.status if error else 200,
        action=request.path_params["action"],
        key=key,
        form=form,
        error=str(error or ""),
    )


def _status(form: dict[str, str]) -> int:
    try:
        return int(form.get("status", "200"))
    except ValueError:
        raise InvalidInput("The status must be a number, such as 201.") from None
