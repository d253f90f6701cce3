"""Each effect is a line in a pipe that the checker reads, so it owes nothing to the store."""

import os
import secrets
from functools import cache


@cache
def _effects():
    return os.open(os.environ["TORTURE_EFFECTS"], os.O_WRONLY)


def note(*words):
    os.write(_effects(), f"{' '.join(words)}\n".encode())


def effect(key, kind="effect"):
    """Do the thing that must happen once. The nonce ties a reply to this very run."""
    nonce = secrets.token_hex(6)
    note(kind, key, nonce)
    return {"nonce": nonce}


def note_worker(key):
    note("worker", key, os.environ["TORTURE_PORT"])
