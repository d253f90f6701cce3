"""A payments API whose clients can retry safely.

    uvicorn examples.payments:app

Run this twice. The second reply is a replay, and there is still one payment:

    curl -i localhost:8000/payments -H 'Authorization: Bearer demo-ann' \
-H 'Idempotency-Key: order-1' --json '{"cents": 990}'
"""

import os
from typing import Annotated
from uuid import uuid4

from fastapi import Depends, FastAPI, HTTPException, Request
from pydantic import BaseModel, PositiveInt

from onceward import Onceward
from onceward.asgi import IdempotencyMiddleware

ACCOUNTS = {"Bearer demo-ann": "ann", "Bearer demo-bob": "bob"}


def account_of(request: Request) -> str | None:
    return ACCOUNTS.get(request.headers.get("authorization", ""))


def signed_in(request: Request) -> str:
    if account := account_of(request):
        return account
    raise HTTPException(401, "Send a bearer token.")


once = Onceward(os.environ.get("ONCEWARD_URL", "sqlite:///onceward.db"))
app = FastAPI(title="Payments")
# A replay skips the route and its dependencies, so `caller` checks the token too.
app.add_middleware(IdempotencyMiddleware, once=once, caller=account_of, required=True)

Account = Annotated[str, Depends(signed_in)]


class Order(BaseModel):
    cents: PositiveInt


class Payment(Order):
    id: str


payments: dict[str, list[Payment]] = {}  # Stands in for the bank.


@app.post("/payments", status_code=201)
async def pay(order: Order, account: Account) -> Payment:
    payment = Payment(id=uuid4().hex, cents=order.cents)
    payments.setdefault(account, []).append(payment)
    return payment


@app.get("/payments")
async def list_payments(account: Account) -> list[Payment]:
    return payments.get(account, [])
