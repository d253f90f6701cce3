"""A consumer for a queue that delivers at least once. Here the queue is standard input.

    echo '{"id": "p1", "account": "alice", "amount": "9.90"}' | python examples/consumer.py

For each message it prints what to tell the broker.
"""

import sys
from decimal import Decimal

import msgspec

from onceward import RERUN, InProgress, Onceward, OncewardError, StoreUnavailable, current

once = Onceward("sqlite:///consumer.db")


class Payout(msgspec.Struct):
    id: str
    account: str
    amount: Decimal


class Bank:
    """Stands for an outside system, which pays whenever it is asked."""

    def pay(self, reference: str, payout: Payout) -> None:
        with open("bank.txt", "a", encoding="utf-8") as statement:
            print(reference, payout.account, payout.amount, file=statement)

    def has_paid(self, reference: str) -> bool:
        with open("bank.txt", "a+", encoding="utf-8") as statement:
            statement.seek(0)
            return any(line.startswith(reference) for line in statement)


bank = Bank()


def ask_the_bank(payout: Payout) -> object:
    reference = current().derive_key("bank")
    return reference if bank.has_paid(reference) else RERUN


# The key is the payout's own id. A broker gives a new message id to each publish of it.
@once.idempotent("payout", key=lambda payout: payout.id, on_crash=ask_the_bank)
def pay(payout: Payout) -> str:
    reference = current().derive_key("bank")
    bank.pay(reference, payout)
    return reference


def handle(message: str) -> str:
    try:
        return f"ack {pay(msgspec.json.decode(message, type=Payout))}"
    except (InProgress, StoreUnavailable):
        return "redeliver"
    except (OncewardError, msgspec.DecodeError) as error:
        return f"dead-letter {type(error).__name__}"


if __name__ == "__main__":
    for line in sys.stdin:
        print(handle(line), flush=True)
