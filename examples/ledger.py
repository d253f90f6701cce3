"""A ledger whose transfers commit together with their idempotency keys.

Run it twice with one key, and the money moves once:

    python examples/ledger.py transfer-1 alice bob 250
"""

import sqlite3
import sys
from contextlib import closing
from dataclasses import dataclass

from onceward import KeyReused, Onceward

once = Onceward("sqlite:///ledger.db")  # The same file as the ledger.


@dataclass
class Transfer:
    source: str
    target: str
    cents: int


def record(connection: sqlite3.Connection, key: str, transfer: Transfer) -> int:
    """Give the id of the transfer's row, whether it was written now or by an earlier try."""
    with connection, once.atomic(connection, "transfer", key=key, params=transfer) as attempt:
        if not attempt.replayed:
            attempt.result = connection.execute(
                "INSERT INTO transfers (source, target, cents) VALUES (?, ?, ?)",
                (transfer.source, transfer.target, transfer.cents),
            ).lastrowid
    return attempt.result


def main(key: str, source: str, target: str, cents: str) -> None:
    with closing(sqlite3.connect("ledger.db")) as connection:
        connection.execute(
            "CREATE TABLE IF NOT EXISTS transfers (id INTEGER PRIMARY KEY, source, target, cents)"
        )
        try:
            row = record(connection, key, Transfer(source, target, int(cents)))
        except KeyReused as error:
            sys.exit(str(error))
        [(rows,)] = connection.execute("SELECT count(*) FROM transfers")
        print(f"transfer {row} of {rows}")


if __name__ == "__main__":
    if len(sys.argv) != 5:
        sys.exit(__doc__)
    main(*sys.argv[1:])
