"""What the `onceward keys` commands share."""

from datetime import UTC, datetime
from enum import StrEnum
from typing import Annotated

import typer

from onceward._apps.cli.options import option
from onceward._apps.cli.output import print_table
from onceward._base import jsontext
from onceward._base.errors import InvalidInput
from onceward._core.admin.key_records import Key


class State(StrEnum):
    running = "running"
    unknown = "unknown"
    done = "done"
    failed = "failed"


_TIME = "such as 2027-01-05T14:00Z. With no zone it is UTC."

KeyText = Annotated[str, typer.Argument(metavar="KEY", help="The key, as the client sent it.")]
Scope = Annotated[str | None, option("SCOPE", "Which one, if several scopes have this key.")]
StepName = Annotated[
    str | None, option("STEP", "Settle only this step, named as `keys show` names it.")
]
IfVersion = Annotated[
    str | None, option("IF_VERSION", "Act only if `keys show` would still give this version.")
]
Force = Annotated[
    bool, option("FORCE", "Act even on a key that is running or succeeded.", "--force")
]
Operation = Annotated[
    str | None, option("OPERATION", "A function's name, or a route such as 'POST /orders/*/pay'.")
]
Search = Annotated[
    str | None, option("SEARCH", "The start of a key, or a whole note, request id or caller.")
]
Since = Annotated[str | None, option("SINCE", f"From this time, {_TIME}", metavar="TIME")]
Until = Annotated[str | None, option("UNTIL", f"Before this time, {_TIME}", metavar="TIME")]
Result = Annotated[
    str,
    option(
        "RESULT",
        "What retries get: a reply's body or a function's value. - reads standard input.",
        metavar="JSON",
    ),
]
ReplyStatus = Annotated[int, option("REPLY_STATUS", "The HTTP status that retries get.")]
RetentionDays = Annotated[float, option("RETENTION_DAYS", "How long the result is kept.", min=1)]


def moment_of(flag: str, text: str | None) -> datetime | None:
    if text is None:
        return None
    try:
        moment = datetime.fromisoformat(text)
    except ValueError:
        raise InvalidInput(f"{flag} takes a time {_TIME} {text!r:.60} is none.") from None
    return moment if moment.tzinfo else moment.replace(tzinfo=UTC)


def result_of(given: str) -> object:
    is_piped = given == "-"
    text = (
        typer.get_binary_stream("stdin").read()
        if is_piped
        else given.encode(errors="surrogateescape")
    )
    try:
        return jsontext.Reader(object).parse(text)
    except InvalidInput as error:
        raise InvalidInput(f"--result: {error} A string needs its double quotes.") from None


def print_keys(keys: list[Key], empty: str) -> None:
    print_table(
        ["state", "started", "operation", "scope", "key", "notes"],
        ([k.state, k.started_at, k.operation, k.scope, k.key, k.notes or None] for k in keys),
        empty=empty,
    )
