"""Says where a request differs from the job that has its id."""

from collections.abc import Iterator
from itertools import islice

from onceward._base.fingerprint import canonical_json
from onceward._core.jobs.model import members
from onceward._core.jobs.request import Request
from onceward._store.tables.jobs import JobRecord

_MOST_DISCARDS = 10
_MOST_PATHS = 20
_LONGEST_PATH = 200
#: This runs under the repository's lock, so larger payloads are not compared.
_MOST_BYTES = 256 * 1024


def explain(job: JobRecord, request: Request, position: int) -> bool:
    """Note the differences on the job, so that they are encrypted and erased with its content."""
    if request.fault or job.erased_at or max(job.size, len(request.payload)) > _MOST_BYTES:
        return False
    found = [] if job.job_type == request.job_type else ["jobType"]
    found += islice(_paths("payload", bytes(job.payload), bytes(request.payload)), _MOST_PATHS)
    recent = list((job.differences or {}).items())[1 - _MOST_DISCARDS :]
    job.differences = dict([*recent, (position, found)])
    return True


def _paths(path: str, first: bytes, second: bytes) -> Iterator[str]:
    if first.startswith(b"{") and second.startswith(b"{"):
        ours, theirs = members(first), members(second)
        for name in ours | theirs:
            pair = bytes(ours.get(name, b"")), bytes(theirs.get(name, b""))
            yield from _paths(f"{path}.{name}", *pair)
    elif first != second and not (
        first and second and canonical_json(first) == canonical_json(second)
    ):
        yield path[:_LONGEST_PATH]
