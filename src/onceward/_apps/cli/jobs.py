"""`onceward jobs`."""

from typing import Annotated

import typer

from onceward._apps.cli.options import (
    AsJson,
    Limit,
    Org,
    StoreUrl,
    Who,
    Why,
    open_existing_store,
    option,
)
from onceward._apps.cli.output import print_fields, print_json, print_line, print_table
from onceward._core.instance import DEFAULT_URL
from onceward._core.jobs.model import STATUSES
from onceward._core.mechanism import DEFAULT_ORG

app = typer.Typer(name="jobs", help="See, cancel, resend and erase jobs.", no_args_is_help=True)

JobId = Annotated[
    str, typer.Argument(metavar="ID", help="A request id, or a name: repositories/R/jobs/ID.")
]
RepositoryId = Annotated[str | None, option("REPOSITORY", "Look only in this repository.")]
Status = Annotated[str | None, option("STATUS", f"One of {', '.join(STATUSES)}.")]


@app.command("list")
def list_jobs(
    repository: RepositoryId = None,
    status: Status = None,
    limit: Limit = 50,
    store: StoreUrl = DEFAULT_URL,
    org: Org = DEFAULT_ORG,
    as_json: AsJson = False,
) -> None:
    """List jobs, newest first."""
    with open_existing_store(store) as once:
        found = once.org(org).jobs.list(repository, status, limit)
    if as_json:
        return print_json(found)
    return print_table(
        ["id", "repository", "type", "status", "created", "reason"],
        [
            [
                j.id,
                j.repository.id,
                j.job_type,
                j.status,
                j.create_time,
                j.reason and j.reason.title,
            ]
            for j in found
        ],
        empty="No jobs.",
    )


@app.command()
def discards(
    id: Annotated[str | None, typer.Argument(help="Only those with this request id.")] = None,
    limit: Limit = 50,
    store: StoreUrl = DEFAULT_URL,
    org: Org = DEFAULT_ORG,
    as_json: AsJson = False,
) -> None:
    """List the requests that made no job, newest first."""
    with open_existing_store(store) as once:
        found = once.org(org).jobs.discards(id, limit)
    if as_json:
        return print_json(found)
    return print_table(
        ["request id", "repository", "type", "reason", "differs in", "message", "time"],
        [
            [
                d.request_id,
                d.repository,
                d.job_type,
                d.reason_type,
                ", ".join(d.differences),
                d.message_id,
                d.create_time,
            ]
            for d in found
        ],
        empty="No discarded requests.",
    )


@app.command()
def show(
    id: JobId,
    repository: RepositoryId = None,
    store: StoreUrl = DEFAULT_URL,
    org: Org = DEFAULT_ORG,
    as_json: AsJson = False,
) -> None:
    """Show one job."""
    with open_existing_store(store) as once:
        details = once.org(org).jobs.details(id, repository)
    job = details.job
    if as_json:
        return print_json(job)
    return print_fields(
        {
            "name": job.name,
            "type": job.job_type,
            "status": job.status,
            "reason": job.reason and job.reason.message,
            "priority": job.priority,
            "created": job.create_time,
            "expires": None if job.start_time or job.ended else job.expire_time,
            "started": job.start_time,
            "ended": job.end_time,
            "erased": job.erase_time,
            "attempts": details.attempts,
            "request": details.request,
            "result": details.result,
        }
    )


@app.command()
def cancel(
    id: JobId,
    why: Why,
    who: Who = None,
    repository: RepositoryId = None,
    store: StoreUrl = DEFAULT_URL,
    org: Org = DEFAULT_ORG,
    as_json: AsJson = False,
) -> None:
    """Cancel a job that has not started."""
    with open_existing_store(store) as once:
        job = once.org(org).jobs.details(id, repository).job
        job = once.org(org).jobs.repository(job.repository.id).cancel(job.id, why=why, who=who)
    return print_json(job) if as_json else print_line(f"Canceled {job.name}.")


@app.command()
def resend(
    id: JobId,
    why: Why,
    who: Who = None,
    repository: RepositoryId = None,
    store: StoreUrl = DEFAULT_URL,
    org: Org = DEFAULT_ORG,
    as_json: AsJson = False,
) -> None:
    """Send a job's final response again. Nothing runs."""
    with open_existing_store(store) as once:
        job = once.org(org).jobs.details(id, repository).job
        job = once.org(org).jobs.repository(job.repository.id).resend(job.id, why=why, who=who)
    return print_json(job) if as_json else print_line(f"Queued the response of {job.name} again.")


@app.command()
def erase(
    id: JobId,
    why: Why,
    who: Who = None,
    repository: RepositoryId = None,
    store: StoreUrl = DEFAULT_URL,
    org: Org = DEFAULT_ORG,
    as_json: AsJson = False,
) -> None:
    """Remove a job's payload and result for good. Its id stays used."""
    with open_existing_store(store) as once:
        job = once.org(org).jobs.details(id, repository).job
        job = once.org(org).jobs.repository(job.repository.id).erase(job.id, why=why, who=who)
    return print_json(job) if as_json else print_line(f"Erased {job.name}.")


@app.command()
def retain(
    repository: Annotated[str, typer.Argument(help="The repository's id.")],
    why: Why,
    days: Annotated[
        float | None, option("PAYLOAD_RETENTION_DAYS", "Without it, jobs are kept for good.")
    ] = None,
    who: Who = None,
    store: StoreUrl = DEFAULT_URL,
    org: Org = DEFAULT_ORG,
) -> None:
    """Erase each job of a repository some days after its end, from now on."""
    with open_existing_store(store) as once:
        duration = None if days is None else days * 86_400
        once.org(org).jobs.repository(repository).retain(duration, why=why, who=who)
    kept = "for good" if days is None else f"for {days:g} days after their end"
    print_line(f"{repository} keeps its jobs' payloads and results {kept}.")
