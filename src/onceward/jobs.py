"""Idempotent job requests: one job for each request id, however often it is sent."""

from onceward._core.jobs.handler import CurrentJob, current_job
from onceward._core.jobs.model import (
    Depth,
    Discard,
    DuplicateJobIdError,
    InvalidJobIdError,
    Job,
    JobDetails,
    JobRepository,
    JobRequest,
    JobStateError,
    Message,
    Org,
    Reason,
    Receipt,
    Reject,
    Response,
)
from onceward._core.jobs.registry import Jobs
from onceward._core.jobs.repository import Repository
from onceward._core.jobs.request import job_request_id
from onceward._core.jobs.worker import Worker

__all__ = [
    "CurrentJob",
    "Depth",
    "Discard",
    "DuplicateJobIdError",
    "InvalidJobIdError",
    "Job",
    "JobDetails",
    "JobRepository",
    "JobRequest",
    "JobStateError",
    "Jobs",
    "Message",
    "Org",
    "Reason",
    "Receipt",
    "Reject",
    "Repository",
    "Response",
    "Worker",
    "current_job",
    "job_request_id",
]
