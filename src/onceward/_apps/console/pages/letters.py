"""Dead letters: read them, then replay or dismiss them."""

from collections import Counter
from functools import partial

from starlette.responses import Response

from onceward._apps.console.forms import Action, Done, Form, signature
from onceward._apps.console.rendering import plural, url
from onceward._apps.console.visit import ROWS, View, Visit
from onceward._base.errors import InvalidInput
from onceward._integrations.replaying import LetterReplay

_MOST_IN_BULK = 500
_OUTCOMES = {
    "accepted": "accepted",
    "duplicate": "already stored",
    "resending": "waiting for the forwarder",
    "refused": "refused again",
    "not_found": "already gone",
}


async def letter_list(visit: Visit) -> Response:
    found = await visit.once.events.dead_letters.aio(
        limit=ROWS, source=visit.option("source"), after=visit.option("after")
    )
    return visit.go_on_if_empty(visit.page("usage/letters", letters=found), found)


async def letter(visit: Visit) -> Response:
    found = await visit.once.events.dead_letter.aio(_number(visit.text("number")))
    return visit.page("usage/letter", letter=found)


async def _look(verb: str, visit: Visit, form: Form) -> dict[str, object]:
    """The letters that were ticked, or the one in the address, or else all of a source's."""
    numbers, more = _numbers(form), False
    if not form and (only := visit.option("number")):
        numbers = [_number(only)]
    elif not form:
        source = visit.option("source")
        found = await visit.once.events.dead_letters.aio(limit=_MOST_IN_BULK, source=source)
        numbers, more = [letter.number for letter in found], bool(found.next)
    return {"verb": verb, "numbers": numbers, "more": more}


async def _replay(visit: Visit, form: Form) -> Done:
    replay = LetterReplay(visit.once, customer=form.get("customer"), backfill="backfill" in form)
    results = await replay.replay.aio(_numbers(form), **signature(visit, form))
    counts = Counter(_OUTCOMES[result.outcome] for result in results)
    news = f"Replayed: {', '.join(f'{count:,} {words}' for words, count in counts.items())}."
    return Done(url("/letters", source=visit.option("source")), news)


async def _dismiss(visit: Visit, form: Form) -> Done:
    events = visit.once.events
    count = await events.delete_dead_letters.aio(_numbers(form), **signature(visit, form))
    news = f"Dismissed {plural(count, 'dead letter')}."
    return Done(url("/letters", source=visit.option("source")), news)


def _numbers(form: Form) -> list[int]:
    return [_number(text) for text in form.getlist("number")]


def _number(text: str) -> int:
    try:
        return int(text)
    except ValueError:
        raise InvalidInput(f"{text!r:.60} is not the number of a dead letter.") from None


VIEWS: dict[str, View] = {"/letters": letter_list, "/letter": letter}
ACTIONS = {
    f"/letters/{verb}": Action("usage/change_letters", partial(_look, verb), apply)
    for verb, apply in [("replay", _replay), ("dismiss", _dismiss)]
}
