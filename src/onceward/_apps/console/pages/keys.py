"""Keys: find them, read what each recorded, and settle one or many."""

from base64 import urlsafe_b64decode, urlsafe_b64encode
from functools import partial
from typing import Any, NamedTuple

import msgspec
from starlette.responses import Response

from onceward._apps.console.forms import Action, Done, Form, signature
from onceward._apps.console.rendering import plural, url
from onceward._apps.console.visit import ROWS, SCAN_SECONDS, View, Visit
from onceward._base import jsontext
from onceward._base.errors import InvalidInput, NotFound
from onceward._core.admin.keys import Key
from onceward._core.mechanism import Page

#: The other states need force, which is given one key at a time.
_IN_BULK = ("unknown", "failed")
_MOST_IN_BULK = 500
_WORK_SHOWN = 100
_NEWS = {
    "resolve": "Resolved. Retries get the recorded result.",
    "release": "Released. The next retry runs.",
}
_read_json = jsontext.Reader(object).parse


class _Seen(NamedTuple):
    """A key as a list showed it."""

    key: str
    scope: str
    version: str
    state: str
    work: str


async def key_list(visit: Visit) -> Response:
    found = await _matching(visit, ROWS)
    page = visit.page("keys/list", keys=found, field_for=_field_for, in_bulk=_IN_BULK)
    return visit.go_on_if_empty(page, found)


async def _matching(visit: Visit, limit: int) -> Page[Key]:
    state: Any = visit.option("state")
    return await visit.once.keys.list.aio(
        state,
        limit,
        operation=visit.option("operation"),
        search=visit.option("search"),
        since=visit.moment("since"),
        until=visit.moment("until"),
        after=visit.option("after"),
        timeout=SCAN_SECONDS,
    )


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
    key, name = await _chosen(visit), visit.option("step")
    step = next((step for step in key.steps if step.name == name), None)
    if name and not step:
        raise NotFound("The key has no such step now.")
    return {"verb": verb, "key": key, "step": step}


async def _settle(verb: str, visit: Visit, form: Form) -> Done:
    keys, key, step = visit.once.keys, await _chosen(visit), visit.option("step")
    terms: dict[str, Any] = {
        "scope": key.scope,
        "step": step,
        "if_version": form.get("version", ""),
        "force": "force" in form,
        **signature(visit, form),
    }
    if verb == "release":
        await keys.release.aio(key.key, forget_steps="forget_steps" in form, **terms)
    else:
        await keys.resolve.aio(key.key, _result(form), status=_status(form), **terms)
    news = f"{verb.capitalize()}d the step {step}." if step else _NEWS[verb]
    return Done(url("/key", key=key.key, scope=key.scope), news)


async def _look_at_many(verb: str, visit: Visit, form: Form) -> dict[str, object]:
    """The keys that were ticked, or else those that the filter matches now."""
    fields, more = form.getlist("key"), False
    if not form and visit.option("state") in _IN_BULK:
        found = await _matching(visit, _MOST_IN_BULK)
        fields, more = [_field_for(key) for key in found], bool(found.next)
    return {"verb": verb, "fields": fields, "keys": [*map(_seen_in, fields)], "more": more}


async def _settle_many(verb: str, visit: Visit, form: Form) -> Done:
    keys, seen = visit.once.keys, [_seen_in(field)[:3] for field in form.getlist("key")]
    if verb == "release":
        settled = await keys.release_many.aio(seen, **signature(visit, form))
    else:
        result, status = _result(form), _status(form)
        settled = await keys.resolve_many.aio(seen, result, status=status, **signature(visit, form))
    news = f"{verb.capitalize()}d {plural(len(settled.changes), 'key')}."
    if settled.skipped:
        skipped = plural(len(settled.skipped), "key")
        news += f" Left alone, having changed since you looked: {skipped}."
    return Done(url("/keys", **visit.request.query_params), news)


def _field_for(key: Key) -> str:
    """Encoded, since a form would alter a line break or a NUL in a key."""
    seen = _Seen(key.key, key.scope, key.version, key.state, (key.operation or "")[:_WORK_SHOWN])
    return urlsafe_b64encode(msgspec.msgpack.encode(seen)).decode()


def _seen_in(field: str) -> _Seen:
    try:
        return msgspec.msgpack.decode(urlsafe_b64decode(field), type=_Seen)
    except ValueError:
        raise InvalidInput("The selection is not one of ours. Select the keys again.") from None


def _result(form: Form) -> object:
    return _read_json(form.get("result", "").encode())


def _status(form: Form) -> int:
    try:
        return int(form.get("status", "200"))
    except ValueError:
        raise InvalidInput("The status must be a number, such as 201.") from None


VIEWS: dict[str, View] = {"/keys": key_list, "/key": key}
ACTIONS = {
    f"{path}/{verb}": Action(template, partial(look, verb), partial(apply, verb))
    for path, template, look, apply in [
        ("/key", "keys/settle", _look, _settle),
        ("/keys", "keys/settle_many", _look_at_many, _settle_many),
    ]
    for verb in _NEWS
}
