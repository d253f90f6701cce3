"""Idempotent job requests: one job for each request id, however often it is sent."""

from onceward.jobs.handler import current_job
from onceward.jobs.model import (
    Depth,
    Discard,
    DuplicateJobIdError,
    InvalidJobIdError,
    Job,
    JobRequest,
    JobStateError,
    Message,
    Receipt,
    Reject,
    Response,
    ResponsePage,
)
from onceward.jobs.repository import Repository
from onceward.jobs.request import job_request_id
from onceward.jobs.worker import Worker

__all__ = [
    "Depth",
    "Discard",
    "DuplicateJobIdError",
    "InvalidJobIdError",
    "Job",
    "JobRequest",
    "JobStateError",
    "Message",
    "Receipt",
    "Reject",
    "Repository",
    "Response",
    "ResponsePage",
    "Worker",
    "current_job",
    "job_request_id",
]
