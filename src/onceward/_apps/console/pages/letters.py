"""Dead letters: read them, then replay or dismiss them."""

from starlette.responses import Response

from onceward._apps.console.forms import Action
from onceward._apps.console.visit import ROWS, View, Visit
from onceward._core.mechanism import Page


async def letter_list(visit: Visit) -> Response:
    found = await visit.once.events.dead_letters.aio(limit=ROWS)
    return visit.page("usage/letters", letters=Page(found))


VIEWS: dict[str, View] = {"/letters": letter_list}
ACTIONS: dict[str, Action] = {}
