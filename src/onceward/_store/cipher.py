"""Encrypts what users store, with AES-256-GCM, bound to the record that holds it.

A ciphertext is a mark, its key's id, the hour, a random nonce, and then the AEAD's output. Each
hour has a key of its own, derived from the secret, so random nonces stay safe at any rate.
"""

import hmac
import os
import time
from collections.abc import Sequence
from typing import Any

import msgspec

from onceward._base.errors import ConfigurationError, WrongEncryptionKey
from onceward._base.randomness import random_bytes

MIN_SECRET_LENGTH = 32

#: No JSON, MessagePack or Zstandard begins with this, so it tells records that are encrypted.
_MARK = b"\xc1"
_ID_END, _HOUR_END, _NONCE_END = 5, 9, 21
_MOST_CACHED = 4096


class Cipher:
    """The first secret encrypts, and any decrypts. With none, records are stored as they are.

    `place` names the record, as a key's id does. A ciphertext is refused in any other place.
    """

    def __init__(self, secrets: Sequence[str] = ()) -> None:
        roots = [_derive(secret.encode(errors="surrogateescape"), b"root") for secret in secrets]
        self._roots = {_MARK + _derive(root, b"id")[: _ID_END - 1]: root for root in roots}
        self._first = next(iter(self._roots), b"")
        #: They tell keys apart, and give nothing of them away. The first is the one that encrypts.
        self.key_ids = [head[1:].hex() for head in self._roots]
        self.has_encrypted = False
        self._by_hour: dict[bytes, Any] = {}
        if secrets:
            try:
                from cryptography.exceptions import InvalidTag
                from cryptography.hazmat.primitives.ciphers.aead import AESGCM
            except ImportError:
                raise ConfigurationError(
                    "Encryption needs the package cryptography: pip install 'onceward[encryption]'."
                ) from None
            self._new_aead, self._invalid = AESGCM, InvalidTag

    def encrypt(self, plain: bytes, place: bytes) -> bytes:
        if not self._first:
            return plain
        self.has_encrypted = True
        head, nonce = self._first + (int(time.time()) // 3600).to_bytes(4), random_bytes(12)
        aead = self._by_hour.get(head) or self._aead_for(head)
        encrypted: bytes = aead.encrypt(nonce, plain, place)
        return head + nonce + encrypted

    def decrypt(self, stored: bytes, place: bytes) -> bytes:
        if stored[:1] != _MARK:
            return stored
        head = stored[:_HOUR_END]
        aead = self._by_hour.get(head) or self._aead_for(head)
        try:
            plain: bytes = aead.decrypt(stored[_HOUR_END:_NONCE_END], stored[_NONCE_END:], place)
        except (self._invalid, ValueError):
            raise WrongEncryptionKey(
                "An encrypted record has been altered or moved, so it cannot be used. "
                "Restore it from a backup."
            ) from None
        return plain

    def renewed(self, stored: bytes, place: bytes) -> bytes:
        """The same content under the first key. What already is comes back unchanged."""
        if not stored or stored.startswith(self._first):
            return stored
        return self.encrypt(self.decrypt(stored, place), place)

    def _aead_for(self, head: bytes) -> Any:
        if (root := self._roots.get(head[:_ID_END])) is None:
            raise missing_keys([head[1:_ID_END].hex()])
        if len(self._by_hour) >= _MOST_CACHED:
            self._by_hour = {}
        aead = self._by_hour[head] = self._new_aead(_derive(root, head))
        return aead


#: For a store that is opened with no keys.
NO_KEYS = Cipher()


def cipher_for(secrets: Sequence[str] | None) -> Cipher:
    """From a user's list, or else from the environment, where commas part the keys."""
    if secrets is None:
        listed = os.environ.get("ONCEWARD_ENCRYPTION_KEYS", "").strip()
        secrets = listed.split(",") if listed else []
    if not isinstance(secrets, list | tuple):
        raise ConfigurationError("encryption_keys must be a list of texts, the newest first.")
    for place, secret in enumerate(secrets, 1):
        if not isinstance(secret, str) or len(secret.strip()) < MIN_SECRET_LENGTH:
            raise ConfigurationError(
                f"Encryption key {place} must be a secret text of {MIN_SECRET_LENGTH} characters "
                "or more. Make one with `openssl rand -hex 32`."
            )
    # A key read from a file keeps its newline, and must still be the same key.
    return Cipher([secret.strip() for secret in secrets])


def in_clear(stored: bytes) -> bytes:
    """For what a table has passed on undecrypted: refuse it."""
    if stored[:1] == _MARK:
        raise WrongEncryptionKey(
            f"A record is under the encryption key with the id {stored[1:_ID_END].hex()}. Either "
            "this process lacks that key, or the record has been altered."
        )
    return stored


def place_of(*parts: str | bytes | int) -> bytes:
    """Names a row by its table and by columns that never change."""
    return msgspec.msgpack.encode([str(p).encode() if type(p) is not bytes else p for p in parts])


def missing_keys(key_ids: Sequence[str]) -> WrongEncryptionKey:
    return WrongEncryptionKey(
        f"The store has records under an encryption key that this process lacks (id "
        f"{', '.join(key_ids)}). Add it to encryption_keys= or ONCEWARD_ENCRYPTION_KEYS."
    )


def _derive(key: bytes, purpose: bytes) -> bytes:
    return hmac.digest(key, b"onceward encryption " + purpose, "sha256")
