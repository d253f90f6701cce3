"""Conflicts and dead letters in their encrypted form. Each is bound to its org and identity."""

from collections.abc import Iterable
from typing import TypeVar

from onceward._store.cipher import Cipher, place_of
from onceward._store.tables.conflicts import ConflictRow
from onceward._store.tables.dead_letters import LetterRow

Row = TypeVar("Row", ConflictRow, LetterRow)


def encrypted_row(cipher: Cipher, table: str, org: str, row: Row) -> Row:
    return row._replace(document=cipher.encrypt(row.document, place_of(table, org, row.identity)))


def decrypted_rows(
    cipher: Cipher, table: str, org: str, rows: Iterable[tuple[int, int, bytes, bytes]]
) -> list[tuple[int, int, bytes]]:
    """Takes the number, time, identity and document of each, and leaves the identity out."""
    return [
        (number, time, cipher.decrypt(document, place_of(table, org, identity)))
        for number, time, identity, document in rows
    ]
