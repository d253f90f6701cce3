"""What needs attention, how requests have fared, and what operators have changed."""

from contextlib import suppress
from typing import Any

from starlette.responses import Response

from onceward._apps.console.chart import lay_out
from onceward._apps.console.visit import ROWS, View, Visit
from onceward._base.errors import StoreUnavailable
from onceward._core.admin.counters import Interval
from onceward._core.instance import internals

_PREVIEW_ROWS = 5
_TIME_FORMATS = {"hour": "%H:%M", "day": "%H:%M", "month": "%b %d"}
#: Outcomes that are no answer to a request, such as how a job ended, are in no series.
_SERIES_OF = {
    "new": "new",
    "duplicate": "duplicate",
    "in_progress": "duplicate",
    "unknown": "duplicate",
    "replayed": "replayed",
    "conflict": "conflicting",
}
_SERIES = list(dict.fromkeys(_SERIES_OF.values()))


async def overview(visit: Visit) -> Response:
    once, mechanism = visit.once, visit.option("mechanism")
    period: Any = visit.option("period") or "day"
    with suppress(StoreUnavailable):  # A store that takes no writes can still be read.
        await once.counters.flush.aio()
    if not (await once.counters.totals.aio() or await _holds_anything(visit)):
        return visit.page("welcome")
    history = await once.counters.history.aio(period)
    columns = [
        (format(interval.start, _TIME_FORMATS[period]), _by_series(interval, mechanism))
        for interval in history
    ]
    return visit.page(
        "overview",
        period=period,
        mechanism=mechanism,
        mechanisms=sorted({name for interval in history for name, _ in interval.counts}),
        chart=lay_out(columns),
        totals={series: sum(counts[series] for _, counts in columns) for series in _SERIES},
        attention=await internals(once).inspector.attention(),
        unknown=await once.keys.list.aio("unknown", _PREVIEW_ROWS),
        changes=await once.changes.list.aio(limit=_PREVIEW_ROWS),
    )


async def changes(visit: Visit) -> Response:
    subject, after = visit.option("subject"), visit.option("after")
    found = await visit.once.changes.list.aio(subject, ROWS, after=after)
    return visit.page("changes", changes=found, subject=subject)


async def _holds_anything(visit: Visit) -> bool:
    """Counts are stored a moment after what they count, and a killed process loses its own."""
    status = await visit.once.status.aio()
    counts = [*status.keys.values(), *(status.jobs or {}).values()]
    return any([*counts, status.events_accepted, status.attention.dead_letters])


def _by_series(interval: Interval, mechanism: str | None) -> dict[str, int]:
    counts = dict.fromkeys(_SERIES, 0)
    for (counted, outcome), amount in interval.counts.items():
        if mechanism in (None, counted) and outcome in _SERIES_OF:
            counts[_SERIES_OF[outcome]] += amount
            if (counted, outcome) == ("events", "conflict"):  # It was counted as a duplicate too.
                counts["duplicate"] -= amount
    return counts


VIEWS: dict[str, View] = {"": overview, "/changes": changes}
