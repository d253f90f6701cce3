"""Who asks for what under which key, and what that earns against the key's record."""

from enum import Enum, auto
from hashlib import blake2b

import msgspec
from msgspec import Struct

from onceward._base.errors import KeyForeign, KeyReused
from onceward._core.keys.details import Details, decode_details
from onceward._core.keys.outcome import RELEASED, Outcome, decode_outcome
from onceward._store.tables.keys import ID_PREFIX_BYTES, KeyRecord

MAX_KEY_LENGTH = 255
DIGEST_BYTES = 16

#: These say that the request was turned away. That is weak evidence, since a handler may charge
#: and then answer 400. So the same request is replayed, and only a corrected one may run.
REFUSALS = frozenset({307, 308, 400, 401, 403, 405, 413, 415, 422})
_DENIALS = frozenset({401, 403})

#: The kind of scope ("function", "caller", "credentials" and so on), its name, and the key's text.
Label = tuple[str, str, str]

encode_label = msgspec.msgpack.Encoder().encode
decode_label = msgspec.msgpack.Decoder(Label).decode


class KeyRequest(Struct, gc=False):
    label: Label
    fingerprint: bytes
    #: A digest of the credential headers, then one for each cookie. Empty if there are none.
    credentials: bytes = b""
    #: With no identity for the caller, a key belongs to the credentials that first used it.
    bound_to_credentials: bool = False
    details: Details | None = None
    #: Digests of the cookies that are not credentials. A key stored under other settings, or by
    #: an earlier release, may still ask for them.
    other_cookies: bytes = b""
    #: Whether the work runs again even if its key is finished. Only its steps are replayed.
    repeatable: bool = False


def id_prefix(org: str, key: str) -> bytes:
    """Shared by a key's text in every scope, so that operators find it with no second index."""
    return blake2b(f"{org}\0{key}".encode(), digest_size=ID_PREFIX_BYTES).digest()


def key_id(org: str, key: str, label: bytes) -> bytes:
    rest = blake2b(org.encode() + b"\0" + label, digest_size=DIGEST_BYTES - ID_PREFIX_BYTES)
    return id_prefix(org, key) + rest.digest()


class Standing(Enum):
    RUNNING = auto()
    UNKNOWN = auto()
    #: The first request was turned away, and this one differs from it.
    CORRECTED = auto()
    #: It may run again, and its steps are kept.
    RELEASED = auto()


def judge(request: KeyRequest, record: KeyRecord) -> Outcome | Standing:
    """Give the outcome to replay or the key's standing, or raise if the request conflicts."""
    outcome = None if record.outcome is None else decode_outcome(record.outcome)
    other_credentials = request.credentials != record.credentials
    foreign = (
        other_credentials
        and request.bound_to_credentials
        and not _shows(request, record.credentials)
    )
    moved = _compared_differs(request, record)
    changed = moved or request.fingerprint != record.fingerprint
    if (
        outcome is not None
        and outcome.status in REFUSALS
        and (
            changed
            or foreign
            or (other_credentials and outcome.status in _DENIALS)
            or _is_amended(request, record)
        )
        and not decode_details(record.details).had_steps
    ):
        return Standing.CORRECTED
    if foreign:
        raise KeyForeign(
            "This idempotency key was first used with other credentials. Retry with those, or "
            "look up whether that request took effect. A server whose credentials rotate should "
            "name its users with caller=."
        )
    if changed:
        other = "another host or account" if moved else "a different request"
        raise KeyReused(
            f"This idempotency key was first used for {other}, which may have taken effect. "
            "A retry must be unchanged, and each separate operation needs a key of its own."
        )
    if outcome is None:
        return Standing.UNKNOWN if record.lapsed else Standing.RUNNING
    if request.repeatable or outcome == RELEASED:
        return Standing.RELEASED
    # Whoever knows a webhook's id can send this much, and a provider needs only the status.
    if _is_amended(request, record) and decode_details(record.details).unverified:
        return Outcome(outcome.status, [], b"")
    return outcome


def _compared_differs(request: KeyRequest, record: KeyRecord) -> bool:
    now = request.details
    if now is None or now.compared is None:
        return False
    first = decode_details(record.details)
    return first.compared not in (None, now.compared) or (
        None not in (first.host_digest, now.host_digest) and first.host_digest != now.host_digest
    )


def _is_amended(request: KeyRequest, record: KeyRecord) -> bool:
    """So the refusal of a forged webhook is not replayed to the real one."""
    exact = request.details and request.details.exact
    return bool(exact) and decode_details(record.details).exact not in (None, exact)


def _shows(request: KeyRequest, first: bytes) -> bool:
    """Whether all of the first credentials are shown again. A cookie gained since is no matter."""
    presented = (request.credentials or NO_HEADER_CREDENTIALS) + request.other_cookies
    if presented[:DIGEST_BYTES] != (first[:DIGEST_BYTES] or NO_HEADER_CREDENTIALS):
        return False
    return _digests(first) <= _digests(presented)


#: Stands first in the credentials of a request that has only cookies.
NO_HEADER_CREDENTIALS = bytes(DIGEST_BYTES)


def _digests(packed: bytes) -> set[bytes]:
    return {packed[at : at + DIGEST_BYTES] for at in range(0, len(packed), DIGEST_BYTES)}
