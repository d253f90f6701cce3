"""Where one request meets its own key in another scope.

A session may end between tries, or a token be added. A named caller's key and the same text from
nobody in particular are two records. Each attempt looks for the other once its own claim has
committed, so of two that race, one at least sees it.
"""

from onceward._base.errors import InProgress, KeyForeign, OncewardError
from onceward._core.keys.details import decode_details
from onceward._core.keys.outcome import decode_outcome
from onceward._core.keys.request import (
    REFUSALS,
    KeyRequest,
    Label,
    decode_label,
    encode_label,
    id_prefix,
    key_id,
)
from onceward._store.contract import Mode, Transaction
from onceward._store.store import Command
from onceward._store.tables.keys import KeyRecord, KeyTable

NAMED, UNNAMED = "caller", "credentials"

#: What the proxy calls itself in `Via`.
PROXY_NAME = b"onceward"
_MAX_SCOPES = 10_000


def behind_proxy(tx: Transaction, org: str, label: Label, proxies: int) -> Label:
    """A service that shares its proxy's store keeps its keys apart, or it would wait for itself."""
    kind, name, key = label
    rows = tx.keys.find(org, id_prefix(org, key), _MAX_SCOPES)
    if any(decode_details(row.details).proxied for row in rows):
        return f"{kind}-behind-{proxies}", name, key
    return label


def _clashes(tx: Transaction, items: list[tuple[str, KeyRequest]]) -> list[OncewardError | None]:
    return [find_clash(tx.keys, org, request) for org, request in items]


def find_clash(keys: KeyTable, org: str, request: KeyRequest) -> OncewardError | None:
    return _clash(request, _other_records(keys, org, request))


def _other_records(keys: KeyTable, org: str, request: KeyRequest) -> list[KeyRecord]:
    kind, _, key = request.label
    if kind == NAMED:
        ids = [key_id(org, key, encode_label((UNNAMED, "", key)))]
    elif kind != UNNAMED:  # The proxy has seen to it.
        ids = []
    else:
        ids = [
            row.id
            for row in keys.find(org, id_prefix(org, key), _MAX_SCOPES)
            if row.fingerprint == request.fingerprint
            and decode_label(row.label)[::2] == (NAMED, key)
        ]
    return [record for record in map(keys.get, ids) if record]


def _clash(request: KeyRequest, records: list[KeyRecord]) -> OncewardError | None:
    for record in records:
        if record.fingerprint != request.fingerprint:
            continue
        if record.outcome is None and not record.lapsed:
            return InProgress(
                "This request is running under the same idempotency key and other credentials. "
                "Retry shortly with the same key."
            )
        turned_away = record.outcome and decode_outcome(record.outcome).status in REFUSALS
        if not turned_away or decode_details(record.details).had_steps:
            return KeyForeign(
                "This request was first sent under the same idempotency key and other "
                "credentials. Retry with those, or look up whether it took effect."
            )
    return None


#: Raises if the same key and request are on record with a caller where this has none, or without.
CHECK_OTHER_SCOPES = Command(_clashes, Mode.READ)
