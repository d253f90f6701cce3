"""Work in our own store under a key. Both commit together, so the key is never unknown."""

from collections.abc import Callable
from functools import cache, partial
from typing import Any, Generic, TypeVar

from msgspec import Struct

from onceward._base.errors import InvalidInput, StoreUnavailable
from onceward._core.keys.attempt import completion
from onceward._core.keys.commands import claim_keys
from onceward._core.keys.engine import KeyEngine
from onceward._core.keys.outcome import Outcome
from onceward._core.keys.policy import KeyPolicy
from onceward._core.keys.request import KeyRequest
from onceward._store.contract import Transaction
from onceward._store.store import Command, Store
from onceward._store.tables.keys import Claim, KeyRecord

R = TypeVar("R")


class Work(Struct, Generic[R]):
    command: Command[Any, R]
    item: object
    #: Turns the command's result, or the exception that it ended in, into what is recorded.
    render: Callable[[R | Exception], Outcome]
    rows: int = 0
    #: Told the result once it is durable.
    committed: Callable[[R], object] | None = None


class Ran(Struct, Generic[R]):
    result: R | Exception
    outcome: Outcome


async def run_once(
    engine: KeyEngine, store: Store, request: KeyRequest, policy: KeyPolicy, work: Work[R]
) -> Ran[R] | Outcome:
    """Run the work, or give the outcome to replay. `InvalidInput` does not use up the key."""
    ran: list[Ran[R]] = []

    async def claim_and_run(claim: Claim) -> KeyRecord | bool:
        answer = await store.submit(_keyed(work.command), (claim, policy, work), work.rows)
        if isinstance(answer, Ran):
            ran.append(answer)
            return True
        return answer

    replay = await engine.contend(request, policy, engine.new_claim(request, policy), claim_and_run)
    return replay or ran[0]


_Keyed = tuple[Claim, KeyPolicy, Work[Any]]
_Answer = Ran[Any] | KeyRecord | bool


@cache
def _keyed(command: Command[Any, Any]) -> Command[_Keyed, _Answer]:
    return Command(partial(_claim_run_finish, command), command.mode, command.overlaps)


def _claim_run_finish(
    command: Command[Any, Any], tx: Transaction, items: list[_Keyed]
) -> list[_Answer]:
    answers: list[_Answer] = [*claim_keys(tx, [claim for claim, _, _ in items])]
    winners = [place for place, answer in enumerate(answers) if answer is True]
    if not winners:
        return answers
    inputs = [items[place][2].item for place in winners]
    # If a group raises, each of its items comes here again alone, and that is when it is recorded.
    results = command.apply(tx, inputs) if len(items) > 1 else [_apply_alone(command, tx, inputs)]
    completions = []
    for place, result in zip(winners, results, strict=True):
        claim, policy, work = items[place]
        outcome = work.render(result)
        answers[place] = Ran(result, outcome)
        if isinstance(result, InvalidInput):
            tx.keys.release(claim.id, claim.owner)
        else:
            completions.append(completion(claim, policy, outcome))
    if completions:
        tx.keys.finish(completions)
    return answers


def _apply_alone(command: Command[Any, Any], tx: Transaction, inputs: list[object]) -> object:
    try:
        with tx.savepoint():
            return command.apply(tx, inputs)[0]
    except StoreUnavailable:
        raise
    except Exception as error:
        return error
