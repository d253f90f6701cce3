"""Removes what a key holds. It stays used, so its work does not run again."""

from onceward._core.keys.details import decode_details, encode_details
from onceward._core.keys.journal import read_steps
from onceward._core.keys.outcome import Outcome, decode_outcome, encode_outcome
from onceward._store.contract import Transaction


def erase_key(tx: Transaction, org: str, id: bytes) -> bool:
    """Says whether it, or any of its steps, held something."""
    # The steps go first, so that on a store without transactions none is left behind.
    emptied = [_empty(tx, step.id) for step in read_steps(tx, org, id)]
    return _empty(tx, id) or any(emptied)


def _empty(tx: Transaction, id: bytes) -> bool:
    if (record := tx.keys.get(id)) is None:
        return False
    details = decode_details(record.details)
    details.reply = details.notes = details.note_tags = details.request_id = None
    details.path = details.path and "(erased)"
    stored = encode_details(details)
    if record.outcome is None:
        return stored != record.details and tx.keys.amend(id, record.owner, stored)
    outcome = encode_outcome(Outcome(decode_outcome(record.outcome).status, [], None))
    if (outcome, stored) == (record.outcome, record.details):
        return False
    return tx.keys.rewrite(id, record.owner, outcome, stored)
