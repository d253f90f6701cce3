"""Keys: find them, read what each recorded, and settle one or many."""

from functools import partial
from typing import Any

from starlette.responses import Response

from onceward._apps.console.forms import Action, Done, Form, signature
from onceward._apps.console.rendering import url
from onceward._apps.console.visit import ROWS, View, Visit
from onceward._base import jsontext
from onceward._base.errors import InvalidInput, NotFound
from onceward._core.admin.keys import STATES, Key
from onceward._core.mechanism import Page

_read_json = jsontext.Reader(object).parse


async def key_list(visit: Visit) -> Response:
    state: Any = visit.option("state")
    found = await visit.once.keys.list.aio(state, ROWS)
    return visit.page("keys/list", keys=Page(found), states=STATES)


async def key(visit: Visit) -> Response:
    text, scope = visit.text("key"), visit.option("scope")
    changes = await visit.once.changes.list.aio(text, ROWS)
    changes_here = [change for change in changes if change.details.get("scope") == scope]
    try:
        found = await _chosen(visit)
    except NotFound:
        if not changes_here:
            raise
        found = None
    return visit.page("keys/key", key=found, changes=changes_here)


async def _chosen(visit: Visit) -> Key:
    return await visit.once.keys.get.aio(visit.text("key"), scope=visit.option("scope"))


async def _look(verb: str, visit: Visit, form: Form) -> dict[str, object]:
    return {"verb": verb, "key": await _chosen(visit)}


async def _settle(verb: str, visit: Visit, form: Form) -> Done:
    keys, key = visit.once.keys, await _chosen(visit)
    terms: dict[str, Any] = {
        "scope": key.scope,
        "if_version": form.get("version", ""),
        "force": "force" in form,
        **signature(visit, form),
    }
    if verb == "release":
        await keys.release.aio(key.key, **terms)
        news = "Released. The next retry runs."
    else:
        await keys.resolve.aio(key.key, _result(form), status=_status(form), **terms)
        news = "Resolved. Retries get the recorded result."
    return Done(url("/key", key=key.key, scope=key.scope), news)


def _result(form: Form) -> object:
    return _read_json(form.get("result", "").encode())


def _status(form: Form) -> int:
    try:
        return int(form.get("status", "200"))
    except ValueError:
        raise InvalidInput("The status must be a number, such as 201.") from None


_VERBS = ("resolve", "release")
VIEWS: dict[str, View] = {"/keys": key_list, "/key": key}
ACTIONS = {
    f"/key/{verb}": Action("keys/settle", partial(_look, verb), partial(_settle, verb))
    for verb in _VERBS
}
