"""How both SQL backends store events: ids hashed, and chunks compressed."""

from collections.abc import Iterable
from hashlib import blake2b

import msgspec
import zstandard

from onceward._store.cipher import Cipher, place_of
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

    def __init__(self, cipher: Cipher) -> None:
        self._cipher = cipher
        self._compress = zstandard.ZstdCompressor(level=1).compress
        self._decompress = zstandard.ZstdDecompressor().decompress

    def pack(self, org: str, id: int, events: bytes) -> bytes:
        return self._cipher.encrypt(self._compress(events), place_of("chunks", org, id))

    def unpack(self, org: str, id: int, packed: bytes) -> bytes:
        return self._decompress(self._cipher.decrypt(packed, place_of("chunks", org, id)))

    def chunk(
        self, org: str, id: int, last_position: int, accepted_at: int, packed: bytes
    ) -> Chunk:
        return Chunk(last_position, accepted_at, self.unpack(org, id, packed))

    def hashes_in(self, org: str, id: int, packed: bytes) -> list[bytes]:
        events = _decode_ids(self.unpack(org, id, packed))
        return hash_ids(org, (event.transaction_id for event in events))
