"""Usage: totals, customers and events, and what has gone wrong with them."""

from datetime import date, timedelta
from decimal import Decimal
from typing import Any

from starlette.responses import Response

from onceward._apps.console.chart import lay_out
from onceward._apps.console.forms import Action, Done, Form, signature
from onceward._apps.console.rendering import url
from onceward._apps.console.visit import ROWS, View, Visit
from onceward._base.errors import NotFound
from onceward._core.events.model import FeedEvent
from onceward._core.events.totals import Period
from onceward._core.mechanism import MAX_PAGE

_DAYS, _MONTHS = 30, 12


async def totals(visit: Visit) -> Response:
    return visit.page("usage/totals", **await _timeline(visit, visit.option("customer")))


async def customers(visit: Visit) -> Response:
    found = await visit.once.customers.list.aio(
        archived=bool(visit.option("archived")), after=visit.option("after"), limit=ROWS
    )
    return visit.page("usage/customers", customers=found)


async def customer(visit: Visit) -> Response:
    found = await visit.once.customers.get.aio(visit.text("id"))
    changes = await visit.once.changes.list.aio(found.id, ROWS)
    timeline = await _timeline(visit, found.id)
    return visit.page("usage/customer", customer=found, changes=changes, **timeline)


async def unmatched(visit: Visit) -> Response:
    found = await visit.once.events.unmatched.aio(after=visit.option("after"), limit=ROWS)
    return visit.page("usage/unmatched", unmatched=found)


async def conflicts(visit: Visit) -> Response:
    found = await visit.once.events.conflicts.aio(after=visit.option("after"), limit=ROWS)
    return visit.page("usage/conflicts", conflicts=found)


async def consumers(visit: Visit) -> Response:
    found = await visit.once.events.consumers.aio(after=visit.option("after"), limit=ROWS)
    return visit.page("usage/consumers", consumers=found)


async def event(visit: Visit) -> Response:
    id = visit.text("id")
    return visit.page(
        "usage/event",
        **await _look_at_event(visit, Form()),
        conflicts=await visit.once.events.conflicts.aio(id, limit=ROWS),
        changes=await visit.once.changes.list.aio(id, ROWS),
    )


async def _look_at_event(visit: Visit, form: Form) -> dict[str, object]:
    found = await _chosen_event(visit)
    owner = found.matched_customer_id
    return {"event": found, "customer": owner and await visit.once.customers.get.aio(owner)}


async def _chosen_event(visit: Visit) -> FeedEvent:
    for found in await visit.once.events.search.aio([visit.text("id")]):
        return found
    raise NotFound("No event that is remembered has this id. Ids are remembered for 34 days.")


async def _void(visit: Visit, form: Form) -> Done:
    id = visit.text("id")
    result = await visit.once.events.void.aio([id], **signature(visit, form))
    news = "Voided. It no longer counts." if result.voided else "It had already been voided."
    if readers := ", ".join(result.already_read):
        news += f" These consumers have already read it, so correct it there too: {readers}."
    return Done(url("/event", id=id), news)


async def _look_at_consumer(visit: Visit, form: Form) -> dict[str, object]:
    for consumer in await visit.once.events.consumers.aio(limit=MAX_PAGE):
        if consumer.name == visit.text("name") and consumer.stall:
            return {"consumer": consumer}
    raise NotFound("No consumer with this name is stalled now.")


async def _set_aside(visit: Visit, form: Form) -> Done:
    letter = await visit.once.events.set_aside.aio(visit.text("name"), **signature(visit, form))
    return Done(url("/letter", number=letter.number), "Set aside. The consumer goes on without it.")


async def _timeline(visit: Visit, customer: str | None) -> dict[str, object]:
    """The last days or months up to `until`, with a chart of their counts or of one sum."""
    period: Any = visit.option("period") or "day"
    last = visit.moment("until") or await visit.store_time()
    starts = _starts(period, last.date())
    found = await visit.once.events.timeline.aio(
        period,
        since=starts[0],
        until=last.date() + timedelta(days=1),
        customer=customer,
        event_type=visit.option("type"),
    )
    by_start = {each.start: each for each in found}
    periods = [by_start.get(start) or Period(start, 0, {}) for start in starts]
    summed, label = visit.option("sum"), "%b %d" if period == "day" else "%b %Y"
    columns = [
        (
            format(each.start, label),
            {"total": each.sums.get(summed, Decimal(0)) if summed else each.count},
        )
        for each in periods
    ]
    return {
        "period": period,
        "periods": found[::-1],
        "first_day": starts[0],
        "last_day": last.date(),
        "day_before": starts[0] - timedelta(days=1),
        "properties": sorted({name for each in found for name in each.sums}),
        "chart": lay_out(columns),
    }


def _starts(period: str, last: date) -> list[date]:
    if period == "day":
        return [last - timedelta(days=back) for back in reversed(range(_DAYS))]
    month = last.year * 12 + last.month - 1
    return [date(each // 12, each % 12 + 1, 1) for each in range(month - _MONTHS + 1, month + 1)]


VIEWS: dict[str, View] = {
    "/usage": totals,
    "/usage/customers": customers,
    "/usage/unmatched": unmatched,
    "/usage/conflicts": conflicts,
    "/usage/consumers": consumers,
    "/customer": customer,
    "/event": event,
}
ACTIONS = {
    "/event/void": Action("usage/void", _look_at_event, _void),
    "/consumer/set-aside": Action("usage/set_aside", _look_at_consumer, _set_aside),
}
