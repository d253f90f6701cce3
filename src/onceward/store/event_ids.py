"""What the SQL backends share about the index of event ids."""

from collections.abc import Iterable
from hashlib import blake2b

import msgspec


class _Identified(msgspec.Struct, gc=False):
    transaction_id: str


_decode = msgspec.json.Decoder(list[_Identified]).decode


def hash_ids(org: str, ids: Iterable[str]) -> list[bytes]:
    """16 bytes for each id. An org's name holds no NUL, so the two cannot run together."""
    prefix = f"{org}\0"
    return [blake2b((prefix + id).encode(), digest_size=16).digest() for id in ids]


def ids_in(events: bytes) -> list[str]:
    return [event.transaction_id for event in _decode(events)]
