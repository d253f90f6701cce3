"""What a key keeps beside its fingerprint.

A fingerprint also seeds derived keys, so its form never changes. Whatever else is compared or shown
goes here. It is stored as a list, so a new field goes last and has a default.
"""

import os
import socket
from collections.abc import Mapping
from decimal import Decimal
from functools import lru_cache
from uuid import UUID

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from onceward._base.errors import InvalidInput
from onceward._base.fingerprint import digest
from onceward._core.keys.outcome import Outcome
from onceward._core.mechanism import check_text
from onceward._store.cipher import in_clear
from onceward._store.tables.keys import join_details, split_details

MAX_NOTES = 50
MAX_NOTE_LENGTH = 500
_MAX_NOTE_NAME_LENGTH = 64
_TAG_BYTES = 4

Note = str | int | UUID | Decimal


class Details(Struct, array_like=True, omit_defaults=True, gc=False):
    #: The host and process of the latest attempt.
    process: str | None = None
    #: The outline of a function's return type. See `outlines.py`.
    returns: bytes | None = None
    #: A digest of whatever else a retry must repeat. None if the first request left none.
    compared: bytes | None = None
    #: A digest of the host's name. It is compared only where both requests have one.
    host_digest: bytes | None = None
    #: The request's method and path, never its query.
    method: str | None = None
    path: str | None = None
    #: The request or trace id that came in its headers.
    request_id: str | None = None
    #: Whether the proxy holds it, so that a guard in the service behind must not wait for it.
    proxied: bool = False
    #: For a function, the named caller of the request that it ran in.
    caller: str | None = None
    #: Whether its `on_crash` lets the next attempt take it over.
    heals: bool = False
    #: For a step, how many others were called before it.
    order: int = 0
    #: Whether it finished after steps had taken effect.
    had_steps: bool = False
    #: Why the attempt stopped, where that is known.
    cause: str | None = None
    #: It stopped in a known state, so any retry may go on with it.
    awaits_retry: bool = False
    #: The reply that the first client got while the application was still running.
    reply: Outcome | None = None
    #: The application's notes, packed, and a short digest of each value to search by.
    notes: bytes | None = None
    note_tags: bytes | None = None
    #: Set by an operator's change, which may move the start that the store keeps.
    first_started_at: int | None = None
    #: A digest of the whole request with its signature, where the fingerprint may leave some out.
    exact: bytes | None = None
    #: Only a signature that we cannot check shows who sent it, and not all of it is compared.
    unverified: bool = False


_encode = msgspec.msgpack.Encoder().encode
_decode = msgspec.msgpack.Decoder(Details).decode
_decode_private = msgspec.msgpack.Decoder(tuple[Outcome | None, bytes | None]).decode
_decode_notes = msgspec.msgpack.Decoder(dict[str, str]).decode


def encode_details(details: Details) -> bytes:
    if details.reply is None and details.notes is None:
        return _encode(details)
    public = replace(details, reply=None, notes=None)
    return join_details(_encode(public), _encode((details.reply, details.notes)))


def decode_details(stored: bytes) -> Details:
    public, private = split_details(stored)
    details = _decode(public) if public else Details()
    if private:
        details.reply, details.notes = _decode_private(in_clear(private))
    return details


def this_process() -> str:
    return _process_name(os.getpid())


@lru_cache(maxsize=1)
def _process_name(pid: int) -> str:
    return f"{socket.gethostname()}:{pid}"


def notes_of(details: Details) -> dict[str, str]:
    return _decode_notes(details.notes) if details.notes else {}


def add_notes(details: Details, notes: Mapping[str, Note]) -> None:
    merged = notes_of(details) | {name: _note_text(name, note) for name, note in notes.items()}
    if len(merged) > MAX_NOTES:
        raise InvalidInput(f"A key may have {MAX_NOTES} notes, not {len(merged)}.")
    if merged:
        details.notes = msgspec.msgpack.encode(merged)
        details.note_tags = b"".join(map(note_tag, merged.values()))


def note_tag(text: str) -> bytes:
    """So short that it gives little away, yet a search can pass over nearly every other key."""
    return digest(text)[:_TAG_BYTES]


def _note_text(name: str, note: object) -> str:
    check_text("A note's name", name, _MAX_NOTE_NAME_LENGTH)
    if not isinstance(note, Note):
        raise InvalidInput(
            f"The note {name!r} must be a string, an integer, a Decimal or a UUID, not "
            f"{type(note).__name__}."
        )
    text = str.__str__(note) if isinstance(note, str) else str(note)
    return text and check_text(f"The note {name!r}", text, MAX_NOTE_LENGTH)
