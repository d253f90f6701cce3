"""Metronome's endpoints for a customer's commits and credits."""

from collections.abc import Iterator
from typing import Annotated

from msgspec import Meta

from onceward._apps.server.api import Api
from onceward._apps.server.call import Call
from onceward._apps.server.metronome.account import Account
from onceward._apps.server.metronome.records import (
    COMMIT,
    CONTRACT,
    CREDIT,
    first_page,
    present,
    skip_to,
    time_of,
)
from onceward._apps.server.metronome.shapes import Json, Number, Read, Time, UniquenessKey
from onceward._apps.server.metronome.term_shapes import (
    AccessType,
    CommitType,
    Credit,
    InvoiceSchedule,
)
from onceward._apps.server.metronome.terms import complete, stamp
from onceward._base.times import from_ms
from onceward._store.contract import Transaction

api = Api()


class CreateCredit(Credit, kw_only=True):
    customer_id: str
    priority: Number
    uniqueness_key: UniquenessKey | None = None
    applicable_contract_ids: list[str] | None = None
    salesforce_opportunity_id: str | None = None


class CreateCommit(CreateCredit, kw_only=True):
    type: CommitType
    invoice_schedule: InvoiceSchedule | None = None
    invoice_contract_id: str | None = None


@api.post("/v1/contracts/customerCommits/create", CreateCommit, scope="admin")
def create_commit(call: Call, tx: Transaction, body: CreateCommit) -> object:
    """Create a commit, unless its uniqueness key has been used."""
    return _create(call, tx, COMMIT, body)


@api.post("/v1/contracts/customerCredits/create", CreateCredit, scope="admin")
def create_credit(call: Call, tx: Transaction, body: CreateCredit) -> object:
    """Create a credit, unless its uniqueness key has been used."""
    return _create(call, tx, CREDIT, body)


def _create(call: Call, tx: Transaction, kind: str, body: CreateCredit) -> Json:
    members = complete(f"{kind}s", body.as_json()) | stamp(from_ms(tx.now), call.actor)
    return {"data": {"id": Account(call, tx, body.customer_id).create(kind, members)["id"]}}


class ListBalances(Read):
    covering_date: Time | None = None
    starting_at: Time | None = None
    effective_before: Time | None = None
    access_type: AccessType | None = None
    include_archived: bool = False
    limit: Annotated[int, Meta(ge=1, le=100)] = 25
    next_page: str | None = None

    def admits(self, balance: Json) -> bool:
        schedule = balance.get("access_schedule", {})
        periods = [
            (time_of(item, "starting_at"), time_of(item, "ending_before"))
            for item in schedule.get("schedule_items", ())
        ]
        on, since, before = self.covering_date, self.starting_at, self.effective_before
        return (
            (self.include_archived or "archived_at" not in balance)
            and self.access_type in (None, schedule.get("access_type", "SPEND"))
            and (not on or any(start <= on < end for start, end in periods))
            and (not since or any(since < end for _, end in periods))
            and (not before or any(start < before for start, _ in periods))
        )


class ListCommits(ListBalances):
    commit_id: str | None = None
    include_contract_commits: bool = False


class ListCredits(ListBalances):
    credit_id: str | None = None
    include_contract_credits: bool = False


@api.post("/v1/contracts/customerCommits/list", ListCommits, writes=False, scope="read")
def list_commits(call: Call, tx: Transaction, body: ListCommits) -> object:
    """List a customer's commits, oldest first, and then those of its contracts if asked."""
    commits = _each(Account(call, tx, body.customer_id), COMMIT, body.include_contract_commits)
    return _page(commits, body, body.commit_id)


@api.post("/v1/contracts/customerCredits/list", ListCredits, writes=False, scope="read")
def list_credits(call: Call, tx: Transaction, body: ListCredits) -> object:
    """List a customer's credits, oldest first, and then those of its contracts if asked."""
    credits = _each(Account(call, tx, body.customer_id), CREDIT, body.include_contract_credits)
    return _page(credits, body, body.credit_id)


def _each(account: Account, kind: str, of_contracts_too: bool) -> Iterator[Json]:
    yield from account.each(kind)
    if of_contracts_too:
        for contract in map(account.current, account.each(CONTRACT)):
            owner = {"contract": {"id": contract["id"]}, "archived_at": contract.get("archived_at")}
            yield from (present(owner) | balance for balance in contract[f"{kind}s"])


def _page(balances: Iterator[Json], body: ListBalances, id: str | None) -> Json:
    page, cursor = first_page(
        skip_to(body.next_page, balances),
        lambda balance: id in (None, balance["id"]) and body.admits(balance),
        body.limit,
    )
    return {"data": page, "next_page": cursor}
