"""Jobs, and the requests that made none."""

from contextlib import suppress
from functools import partial

from starlette.responses import Response

from onceward._apps.console.forms import Action, Done, Form, signature
from onceward._apps.console.rendering import url
from onceward._apps.console.visit import ROWS, View, Visit
from onceward._base.errors import InvalidInput, NotFound
from onceward._core.jobs.model import STATUSES


async def job_list(visit: Visit) -> Response:
    jobs = visit.once.jobs
    found = await jobs.list.aio(
        visit.option("repository"),
        visit.option("status"),
        ROWS,
        job_type=visit.option("type"),
        after=visit.option("after"),
    )
    page = visit.page("jobs/list", jobs=found, statuses=STATUSES, depth=await jobs.depth.aio())
    return visit.go_on_if_empty(page, found)


async def discards(visit: Visit) -> Response:
    found = await visit.once.jobs.discards.aio(limit=ROWS, after=visit.option("after"))
    return visit.page("jobs/discards", discards=found)


async def job(visit: Visit) -> Response:
    once = visit.once
    details = await once.jobs.details.aio(visit.text("name"))
    id, repository = details.job.id, details.job.repository.id
    discards = await once.jobs.discards.aio(id, ROWS)
    changes = await once.changes.list.aio(id, ROWS)
    key = None
    with suppress(NotFound, InvalidInput):  # Only a job with steps or notes has a key.
        key = await once.keys.get.aio(id, scope=f"job:{repository}")
    return visit.page(
        "jobs/job",
        details=details,
        key=key,
        discards=[discard for discard in discards if discard.repository == repository],
        changes=[change for change in changes if change.details.get("repository") == repository],
    )


async def _look(verb: str, visit: Visit, form: Form) -> dict[str, object]:
    return {"verb": verb, "details": await visit.once.jobs.details.aio(visit.text("name"))}


async def _apply(verb: str, visit: Visit, form: Form) -> Done:
    job = (await visit.once.jobs.details.aio(visit.text("name"))).job
    repository = visit.once.jobs.repository(job.repository.id)
    if verb == "cancel":
        await repository.cancel.aio(job.id, **signature(visit, form))
        news = "Canceled. The job will not run."
    else:
        await repository.resend.aio(job.id, **signature(visit, form))
        news = "Resent. The final response is on its way again."
    return Done(url("/job", name=job.name), news)


VIEWS: dict[str, View] = {"/jobs": job_list, "/jobs/discards": discards, "/job": job}
ACTIONS = {
    f"/job/{verb}": Action("jobs/change", partial(_look, verb), partial(_apply, verb))
    for verb in ("cancel", "resend")
}
