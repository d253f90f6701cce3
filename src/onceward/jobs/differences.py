"""Says where a request differs from the job that has its id."""

from collections.abc import Iterator
from itertools import islice

import msgspec
from msgspec import Raw

from onceward.fingerprint import canonical_json
from onceward.jobs.request import Request
from onceward.store.tables.jobs import JobRecord

_MOST_PATHS = 20
_LONGEST_PATH = 200
#: This runs under the repository's lock, so larger payloads are compared only as wholes.
_MOST_BYTES = 256 * 1024

_members = msgspec.json.Decoder(dict[str, Raw]).decode


def differences(job: JobRecord, request: Request) -> list[str]:
    found = [] if job.job_type == request.job_type else ["jobType"]
    first, second = bytes(job.payload), bytes(request.payload)
    if not request.fault and max(len(first), len(second)) <= _MOST_BYTES:
        found += islice(_paths("payload", first, second), _MOST_PATHS)
    return found or ["payload"]


def _paths(path: str, first: bytes, second: bytes) -> Iterator[str]:
    if first.startswith(b"{") and second.startswith(b"{"):
        ours, theirs = _members(first), _members(second)
        for name in ours | theirs:
            pair = bytes(ours.get(name, b"")), bytes(theirs.get(name, b""))
            yield from _paths(f"{path}.{name}", *pair)
    elif first != second and not (
        first and second and canonical_json(first) == canonical_json(second)
    ):
        yield path[:_LONGEST_PATH]
