"""The writes to keys, each serving a whole group of callers."""

from collections.abc import Sequence

from msgspec import Struct

from onceward._store.contract import Mode, Transaction
from onceward._store.store import Command
from onceward._store.tables.keys import Claim, Completion, KeyRecord, Lease


class Withdrawal(Struct, gc=False):
    """It queues with the claims, so that it cannot overtake the one that it undoes."""

    claim: Claim
    #: The claim took over unfinished work, which must not be forgotten.
    restores: bool


def claim_keys(tx: Transaction, claims: list[Claim]) -> list[KeyRecord | bool]:
    if len(claims) == 1:
        return tx.keys.claim(claims)
    # One claim speaks for each key. A takeover goes first, or waiters could crowd it out for ever.
    speakers = {claim.id: claim for claim in reversed(claims)}
    if len(speakers) == len(claims):
        return tx.keys.claim(claims)
    speakers |= {c.id: c for c in claims if c.replaces_lapsed or c.replaces_done}
    answers = dict(zip(speakers, tx.keys.claim(list(speakers.values())), strict=True))
    results = []
    for claim in claims:
        speaker, answer = speakers[claim.id], answers[claim.id]
        if answer is True and speaker is not claim:
            answer = KeyRecord(
                speaker.fingerprint,
                speaker.credentials,
                speaker.owner,
                None,
                False,
                details=speaker.details,
            )
        results.append(answer)
    return results


def _claim_or_withdraw(
    tx: Transaction, items: list[Claim | Withdrawal]
) -> Sequence[KeyRecord | bool]:
    """A withdrawal is told whether its claim had landed."""
    claims = [item for item in items if type(item) is Claim]
    answers = claim_keys(tx, claims) if claims else []
    if asking := [
        claim
        for claim, answer in zip(claims, answers, strict=True)
        if claim.has_namesake is not None and answer is True
    ]:
        _find_namesakes(tx, asking)
    if len(claims) == len(items):
        return answers
    withdrawals = [item for item in items if isinstance(item, Withdrawal)]
    claimed = iter(answers)
    stopped = iter(_stop(tx, [each.claim for each in withdrawals if each.restores]))
    released = iter(_release(tx, [each.claim for each in withdrawals if not each.restores]))
    return [
        next(claimed if isinstance(item, Claim) else stopped if item.restores else released)
        for item in items
    ]


def _find_namesakes(tx: Transaction, won: list[Claim]) -> None:
    """Only after the claims are written, so that of two that race, one at least sees the other."""
    for claim, answer in zip(won, tx.keys.namesakes([claim.id for claim in won]), strict=True):
        claim.has_namesake = answer


def _stop(tx: Transaction, claims: list[Claim]) -> list[bool]:
    amended = _amend(tx, claims)
    if claims:
        tx.keys.renew([Lease(claim.id, claim.owner, 0) for claim in claims])
    return amended


def _finish(tx: Transaction, completions: list[Completion]) -> list[bool]:
    return tx.keys.finish(completions)


def _renew(tx: Transaction, lists: list[list[Lease]]) -> list[None]:
    tx.keys.renew([lease for leases in lists for lease in leases])
    return [None] * len(lists)


def _amend(tx: Transaction, claims: list[Claim]) -> list[bool]:
    return [tx.keys.amend(claim.id, claim.owner, claim.details) for claim in claims]


def _release(tx: Transaction, claims: list[Claim]) -> list[bool]:
    return tx.keys.release_all([(claim.id, claim.owner) for claim in claims]) if claims else []


def _sweep(tx: Transaction, limits: list[int]) -> list[int]:
    return [tx.keys.sweep(limit) for limit in limits]


CLAIM = Command(_claim_or_withdraw, Mode.STATEMENTS)
FINISH = Command(_finish, Mode.STATEMENTS)
RENEW = Command(_renew, Mode.STATEMENTS)
AMEND = Command(_amend, Mode.STATEMENTS)
#: Keeps the claim's details, and lets its lease lapse at once.
STOP = Command(_stop, Mode.STATEMENTS)
RELEASE = Command(_release, Mode.STATEMENTS)
SWEEP = Command(_sweep, Mode.STATEMENTS)
