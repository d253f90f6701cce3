"""Job requests and responses over HTTP. The first endpoint is also Pub/Sub's push endpoint."""

import asyncio
from functools import cache
from typing import Annotated

from msgspec import Meta, Raw, Struct, field

from onceward._apps.server.api import Api, NoQuery, query_of
from onceward._apps.server.auth import bearer_token, by_bearer_token
from onceward._apps.server.call import Call
from onceward._base import jsontext
from onceward._base.errors import NotFound
from onceward._core.jobs.model import Message
from onceward._core.jobs.repository import Repository, stored_of
from onceward._core.jobs.request import is_name
from onceward._core.jobs.wire import job_body
from onceward._core.keys.outcome import Outcome
from onceward._core.tokens import Access
from onceward._http.replies import json_reply
from onceward._integrations.pubsub.push import PushVerifier, looks_signed

api = Api()

_verifier_for = cache(PushVerifier)


class PushedMessage(Struct):
    #: Base64 of {"payload": {...}, "priority": 50}.
    data: bytes = b""
    attributes: dict[str, str] | None = None
    message_id: str = field(default="", name="messageId")
    publish_time: str = field(default="", name="publishTime")
    #: Pub/Sub sends both spellings.
    message_id_again: str = field(default="", name="message_id")
    publish_time_again: str = field(default="", name="publish_time")


class PushEnvelope(Struct):
    message: PushedMessage


class ResponsesQuery(Struct):
    after: str | None = None
    limit: int = 1000
    #: How many seconds to wait if there is nothing new.
    wait: Annotated[float, Meta(ge=0, le=25)] = 0


_envelope = jsontext.Reader(PushEnvelope)


async def by_bearer_or_push_token(call: Call) -> Access:
    sender, token = call.settings.push_sender, bearer_token(call)
    if not (sender and token and looks_signed(token)):
        return await by_bearer_token(call)
    verifier = _verifier_for(sender)
    if not verifier.remembers(token):
        await asyncio.to_thread(verifier.verify, token)
    return Access(call.settings.push_org, sender.service_account, ("jobs",))


@api.route(
    "POST",
    "/v1/repositories/{repository}/jobTypes/{type}/requests",
    PushEnvelope,
    by_bearer_or_push_token,
    scope="jobs",
)
async def request_job(call: Call) -> Outcome:
    """Store a job request, given as a Pub/Sub push. A discard also answers 200."""
    repository, job_type = await _repository(call), call.path_params["type"]
    if not is_name(job_type):
        raise NotFound(f"{repository.id} has no job type {job_type!r:.120}.")
    pushed = (await call.digest(_envelope.parse)).message
    message = Message(
        pushed.data,
        pushed.attributes or {},
        pushed.message_id or pushed.message_id_again,
        pushed.publish_time or pushed.publish_time_again,
    )
    [receipt] = await repository.receive.aio(job_type, [message])
    return json_reply(200, receipt)


@api.route("GET", "/v1/repositories/{repository}/responses", ResponsesQuery, scope=("jobs", "read"))
async def list_job_responses(call: Call) -> Outcome:
    """Read responses and discards, oldest first."""
    query = query_of(call, ResponsesQuery)
    repository = await _repository(call)
    page = await repository.responses.aio(query.after, query.limit, wait=query.wait)
    data = [{"attributes": each.attributes, "body": Raw(each.data)} for each in page.items]
    return json_reply(200, {"data": data, "next": page.next})


@api.route("GET", "/v1/repositories/{repository}/jobs/{id}", NoQuery, scope=("jobs", "read"))
async def get_job(call: Call) -> Outcome:
    """Read a job as it is now."""
    repository = await _repository(call)
    found = await stored_of(repository).look_up(call.path_params["id"])
    return json_reply(200, Raw(job_body(*found)))


async def _repository(call: Call) -> Repository:
    return await call.once.jobs.existing.aio(call.path_params["repository"])
