"""Encrypts keys' outcomes, and the private part of their details, on any backend."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import TypeVar

from msgspec.structs import replace

from onceward._base.errors import WrongEncryptionKey
from onceward._store.cipher import Cipher
from onceward._store.tables.keys import (
    NEWEST,
    Claim,
    Completion,
    KeyFilter,
    KeyRecord,
    KeyRow,
    KeyScan,
    KeyTable,
    Lease,
    Scanned,
    join_details,
    split_details,
)

T = TypeVar("T", Claim, Completion)


def encrypted_keys(table: KeyTable, cipher: Cipher) -> KeyTable:
    return _EncryptedKeys(table, cipher) if cipher.key_ids else table


def change_details(change: Callable[[bytes, bytes], bytes], details: bytes, id: bytes) -> bytes:
    """Apply one of a cipher's methods to the private part."""
    public, private = split_details(details)
    return join_details(public, change(private, id + b"+")) if private else details


def with_hidden_details(cipher: Cipher, write: T) -> T:
    if not write.details or not split_details(write.details)[1]:
        return write
    return replace(write, details=change_details(cipher.encrypt, write.details, write.id))


class _EncryptedKeys:
    """What cannot be decrypted is passed on as it is, so that only its own reader is refused."""

    def __init__(self, table: KeyTable, cipher: Cipher) -> None:
        self._table = table
        self._cipher = cipher
        self._encrypt = cipher.encrypt
        self._decrypt = cipher.decrypt

    def claim(self, claims: Sequence[Claim]) -> list[KeyRecord | bool]:
        answers = self._table.claim([with_hidden_details(self._cipher, claim) for claim in claims])
        for claim, answer in zip(claims, answers, strict=True):
            if type(answer) is KeyRecord:
                self._reveal(claim.id, answer)
        return answers

    def finish(self, completions: Sequence[Completion]) -> list[bool]:
        encrypt = self._encrypt
        return self._table.finish(
            [
                replace(with_hidden_details(self._cipher, c), outcome=encrypt(c.outcome, c.id))
                for c in completions
            ]
        )

    def renew(self, leases: Sequence[Lease]) -> None:
        self._table.renew(leases)

    def amend(self, id: bytes, owner: int, details: bytes) -> bool:
        return self._table.amend(id, owner, change_details(self._encrypt, details, id))

    def rewrite(self, id: bytes, owner: int, outcome: bytes, details: bytes) -> bool:
        hidden = change_details(self._encrypt, details, id)
        return self._table.rewrite(id, owner, self._encrypt(outcome, id), hidden)

    def release(self, id: bytes, owner: int) -> bool:
        return self._table.release(id, owner)

    def release_all(self, held: Sequence[tuple[bytes, int]]) -> list[bool]:
        return self._table.release_all(held)

    def get(self, id: bytes) -> KeyRecord | None:
        if record := self._table.get(id):
            self._reveal(id, record)
        return record

    def find(self, org: str, id_prefix: bytes, limit: int) -> list[KeyRow]:
        rows = self._table.find(org, id_prefix, limit)
        for row in rows:
            self._reveal(row.id, row)
        return rows

    def namesakes(self, ids: Sequence[bytes]) -> list[bool]:
        return self._table.namesakes(ids)

    def browse(self, scan: KeyScan) -> Scanned:
        scanned = self._table.browse(scan)
        for _, row in scanned.rows:
            self._reveal(row.id, row)
        return scanned

    def count(self, org: str, state: KeyFilter, at_most: int = NEWEST[0]) -> int:
        return self._table.count(org, state, at_most)

    def sweep(self, limit: int) -> int:
        return self._table.sweep(limit)

    def _reveal(self, id: bytes, found: KeyRecord | KeyRow) -> None:
        with suppress(WrongEncryptionKey):
            found.details = change_details(self._decrypt, found.details, id)
            if isinstance(found, KeyRecord) and found.outcome:
                found.outcome = self._decrypt(found.outcome, id)
