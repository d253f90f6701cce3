"""Reads a file's content as an import would, with no store."""

import io
from decimal import Decimal

import msgspec

from onceward._integrations.files.reading import Reading

AT = "2027-01-02T09:30:00Z"


def read(content, **options):
    """The events, the line of each, and the cause for each refused line."""
    file = io.BytesIO(content.encode() if isinstance(content, str) else content)
    events, lines, refusals = [], [], {}
    for rows in Reading(file, **options):
        events += msgspec.to_builtins(rows.batch.events, builtin_types=[Decimal])
        lines += rows.lines
        refusals |= dict(sorted(rows.refusals))
    return events, lines, refusals
