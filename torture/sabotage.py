"""Ways to break the product on purpose, which show that the checker can fail."""

import os
import threading

from onceward._core.events.window import INGEST
from onceward._core.keys.commands import FINISH
from onceward._core.keys.policy import KeyPolicy
from onceward._core.keys.renewer import LeaseRenewer
from onceward._store.store import Store
from onceward.events import IngestResult


def skip_owner_check():
    """Whoever finishes first records the outcome."""

    def finish(tx, completions):
        for completion in completions:
            if record := tx.keys.get(completion.id):
                completion.owner = record.owner
        return [tx.keys.finish([completion])[0] for completion in completions]

    object.__setattr__(FINISH, "apply", finish)


def _answer_early(early_command, answer):
    submit, late, lock = Store.submit, [], threading.Lock()

    def send_all(store):
        with lock:
            batch, late[:] = late[:], []
        store.submit_all(early_command, batch)

    async def submit_or_pretend(store, command, item, *rest):
        if command is not early_command:
            return await submit(store, command, item, *rest)
        with lock:
            if not late:
                threading.Timer(0.2, send_all, [store]).start()
            late.append(item)
        return answer

    Store.submit = submit_or_pretend


def acknowledge_events_early():
    _answer_early(INGEST, IngestResult(0, 0))


def reply_before_recording():
    _answer_early(FINISH, True)


def rerun_after_crash():
    """An unknown key is treated as a free one."""
    build = KeyPolicy.__init__
    KeyPolicy.__init__ = lambda policy, **options: build(policy, **options | {"on_crash": "rerun"})


def keep_cancelled_claims():
    """A claim whose caller has gone is left to lapse."""
    LeaseRenewer.withdraw = lambda renewer, withdrawal: None


def forget_event_ids():
    """Each process remembers only the ids that it saw itself."""
    from onceward._store import event_storage

    hash_ids, salt = event_storage.hash_ids, os.urandom(4).hex()
    event_storage.hash_ids = lambda org, ids: hash_ids(org + salt, ids)


SABOTAGES = {
    sabotage.__name__.replace("_", "-"): sabotage
    for sabotage in (
        skip_owner_check,
        acknowledge_events_early,
        reply_before_recording,
        rerun_after_crash,
        keep_cancelled_claims,
        forget_event_ids,
    )
}
