"""How both SQL backends store events: ids hashed, and chunks compressed."""

from collections.abc import Iterable
from hashlib import blake2b

import msgspec
import zstandard

from onceward._store.tables.events import Chunk


class _Identified(msgspec.Struct, gc=False):
    transaction_id: str


_decode_ids = msgspec.json.Decoder(list[_Identified]).decode


def hash_ids(org: str, ids: Iterable[str]) -> list[bytes]:
    """16 bytes for each id. An org's name holds no NUL, so the two cannot run together."""
    begun = blake2b(f"{org}\0".encode(), digest_size=16)
    hashes = []
    for id in ids:
        hasher = begun.copy()  # Cheaper than making one.
        hasher.update(id.encode())
        hashes.append(hasher.digest())
    return hashes


class ChunkCodec:
    """Events repeat themselves, so compressing them costs less than writing them whole.

    One thread at a time may use a codec, as with the connection that it belongs to.
    """

    def __init__(self) -> None:
        self.pack = zstandard.ZstdCompressor(level=1).compress
        self._unpack = zstandard.ZstdDecompressor().decompress

    def chunk(self, last_position: int, accepted_at: int, packed: bytes) -> Chunk:
        return Chunk(last_position, accepted_at, self._unpack(packed))

    def hashes_in(self, org: str, packed: bytes) -> list[bytes]:
        return hash_ids(org, (event.transaction_id for event in _decode_ids(self._unpack(packed))))
