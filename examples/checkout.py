"""A checkout in three steps, which a retry finishes after a crash anywhere.

Run it twice with one order, and there is one row, one charge and one mail:

    python examples/checkout.py order-1 ann@example.com 990
"""

import sqlite3
import sys
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

from onceward import Conflict, Onceward, current

once = Onceward("sqlite:///shop.db")  # The same file as the orders.


@dataclass
class Order:
    id: str
    email: str
    cents: int


@dataclass
class Receipt:
    number: int
    payment: str


def create_order(order: Order) -> int:
    """With no key, the block is a step. It commits with its row, so a crash leaves no doubt."""
    with closing(sqlite3.connect("shop.db")) as db, db:
        db.execute("CREATE TABLE IF NOT EXISTS orders (number INTEGER PRIMARY KEY, id, cents)")
        with once.atomic(db, "order", params=order, returns=int) as step:
            if not step.replayed:
                insert = "INSERT INTO orders (id, cents) VALUES (?, ?)"
                step.result = db.execute(insert, (order.id, order.cents)).lastrowid
    return int(step.result)


@once.step("charge", on_crash="rerun")  # Safe to repeat, since the bank gets a derived key.
def charge(order: Order) -> str:
    return bank_charge(order.cents, idempotency_key=current().derive_key())


@once.step("mail", retry_on=ConnectionRefusedError)  # A crash inside it is held for a person.
def mail(order: Order, receipt: Receipt) -> None:
    send_mail(order.email, f"Order {receipt.number} is paid.")


@once.idempotent("checkout", key=lambda order: order.id, on_crash="resume")
def checkout(order: Order) -> Receipt:
    current().note(email=order.email)
    receipt = Receipt(create_order(order), charge(order))
    mail(order, receipt)
    return receipt


def bank_charge(cents: int, idempotency_key: str) -> str:
    """Stands for a bank, which charges once for each key."""
    with Path("bank.txt").open("a+") as charges:
        charges.seek(0)
        if idempotency_key not in charges.read():
            charges.write(f"{idempotency_key} {cents}\n")
    return f"pay_{idempotency_key[:8]}"


def send_mail(to: str, text: str) -> None:
    """Stands for a mail server, which sends whatever it is given."""
    with Path("mail.txt").open("a") as sent:
        sent.write(f"{to} {text}\n")


if __name__ == "__main__":
    if len(sys.argv) != 4:
        sys.exit(__doc__)
    try:
        print(checkout(Order(sys.argv[1], sys.argv[2], int(sys.argv[3]))))
    except Conflict as error:
        sys.exit(str(error))
