"""Metronome's endpoints for contracts and their edits."""

from collections.abc import Callable
from typing import Annotated

from msgspec import Meta

from onceward._apps.server.api import Api
from onceward._apps.server.call import Call
from onceward._apps.server.metronome.account import Account
from onceward._apps.server.metronome.contract_shapes import CreateContract, EditContract
from onceward._apps.server.metronome.edits import complete_edit
from onceward._apps.server.metronome.records import CONTRACT, first_page, skip_to, time_of
from onceward._apps.server.metronome.shapes import Json, Read, Time, Written
from onceward._apps.server.metronome.terms import complete_contract, stamp
from onceward._base.errors import NotFound
from onceward._base.times import from_ms
from onceward._core.mechanism import within
from onceward._store.contract import Transaction

api = Api()

#: What version 1 shows beside the terms.
_V1_OUTER = {
    "id",
    "customer_id",
    "uniqueness_key",
    "archived_at",
    "custom_fields",
    "package_id",
    "subscriptions",
    "spend_trackers",
    "spend_threshold_configuration",
    "prepaid_balance_threshold_configuration",
    "scheduled_charges_on_usage_invoices",
}


@api.post("/v1/contracts/create", CreateContract, scope="admin")
def create_contract(call: Call, tx: Transaction, body: CreateContract) -> object:
    """Create a contract, unless its uniqueness key has been used."""
    account = Account(call, tx, body.customer_id)
    if body.transition:
        account.contract(body.transition.from_contract_id)
    terms = complete_contract(body.as_json(), stamp(from_ms(tx.now), call.actor))
    contract = account.create(CONTRACT, terms)
    return {"data": {"id": contract["id"], "contract": _v2(contract, contract)}}


class CustomerNotFound(NotFound):
    code = "CustomerNotFound"
    status = 400


class ContractNotFound(NotFound):
    code = "ContractNotFound"
    status = 400


@api.post("/v2/contracts/edit", EditContract, scope="admin")
def edit_contract(call: Call, tx: Transaction, body: EditContract) -> object:
    """Edit a contract, unless the edit's uniqueness key has been used."""
    try:
        account = Account(call, tx, body.customer_id)
    except NotFound as error:
        raise CustomerNotFound(*error.args) from None
    try:
        # Edits take turns, so that each is checked against all that precede it.
        first = account.contract(body.contract_id, lock=True)
    except NotFound as error:
        raise ContractNotFound(*error.args) from None
    members = complete_edit(body.as_json(), stamp(from_ms(tx.now), call.actor), first)
    edit = account.edit(first, members)
    return {"data": {"id": edit["id"], "edit": edit}}


class ArchiveContract(Written):
    customer_id: str
    contract_id: str
    #: There are no invoices here, so it changes nothing.
    void_invoices: bool


@api.post("/v1/contracts/archive", ArchiveContract, scope="admin")
def archive_contract(call: Call, tx: Transaction, body: ArchiveContract) -> object:
    """Archive a contract for good, with its commits and credits. Its uniqueness key stays used."""
    id = Account(call, tx, body.customer_id).contract(body.contract_id)["id"]
    within(tx, call.once.resources.archive, id)
    return {"data": {"id": id}}


class GetContract(Read):
    contract_id: str


class GetContractAsOf(GetContract):
    as_of_date: Time | None = None


@api.post("/v1/contracts/get", GetContract, writes=False, scope="read")
def get_contract_v1(call: Call, tx: Transaction, body: GetContract) -> object:
    """Read a contract's first terms and its current ones."""
    account = Account(call, tx, body.customer_id)
    first = account.contract(body.contract_id)
    return {"data": _v1(first, account.current(first))}


@api.post("/v2/contracts/get", GetContractAsOf, writes=False, scope="read")
def get_contract(call: Call, tx: Transaction, body: GetContractAsOf) -> object:
    """Read a contract, with its edits applied."""
    account = Account(call, tx, body.customer_id)
    first = account.contract(body.contract_id)
    return {"data": _v2(first, account.current(first, body.as_of_date))}


@api.post("/v2/contracts/getEditHistory", GetContract, writes=False, scope="read")
def get_edit_history(call: Call, tx: Transaction, body: GetContract) -> object:
    """List a contract's edits, oldest first."""
    account = Account(call, tx, body.customer_id)
    return {"data": list(account.edits(account.contract(body.contract_id)))}


class ListContracts(Read):
    covering_date: Time | None = None
    starting_at: Time | None = None
    include_archived: bool = False
    #: The SDK declares a float.
    limit: Annotated[float, Meta(ge=1, le=20, multiple_of=1)] = 20
    cursor: str | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.covering_date and self.starting_at:
            raise ValueError("Give `covering_date` or `starting_at`, not both")

    def admits_start(self, contract: Json) -> bool:
        start = time_of(contract, "starting_at")
        return (self.starting_at or start) <= start <= (self.covering_date or start)

    def admits_state(self, contract: Json) -> bool:
        if self.covering_date and "ending_before" in contract:
            ended = time_of(contract, "ending_before") <= self.covering_date
        else:
            ended = False
        return not ended and (self.include_archived or "archived_at" not in contract)


@api.post("/v1/contracts/list", ListContracts, writes=False, scope="read")
def list_contracts_v1(call: Call, tx: Transaction, body: ListContracts) -> object:
    """List a customer's contracts by their start, each with its first and current terms."""
    return _list(Account(call, tx, body.customer_id), body, _v1)


@api.post("/v2/contracts/list", ListContracts, writes=False, scope="read")
def list_contracts(call: Call, tx: Transaction, body: ListContracts) -> object:
    """List a customer's contracts by their start."""
    return _list(Account(call, tx, body.customer_id), body, _v2)


def _list(account: Account, body: ListContracts, show: Callable[[Json, Json], Json]) -> Json:
    firsts = {first["id"]: first for first in account.each(CONTRACT)}
    by_start = sorted(firsts.values(), key=lambda first: time_of(first, "starting_at"))
    # No edit moves a start, so only the edits of contracts that pass this filter are read.
    candidates = filter(body.admits_start, skip_to(body.cursor, by_start))
    page, cursor = first_page(map(account.current, candidates), body.admits_state, int(body.limit))
    return {"data": [show(firsts[current["id"]], current) for current in page], "cursor": cursor}


def _v1(first: Json, current: Json) -> Json:
    outer = {name: value for name, value in current.items() if name in _V1_OUTER}
    return outer | {"amendments": [], "initial": _v1_terms(first), "current": _v1_terms(current)}


def _v1_terms(contract: Json) -> Json:
    terms = _with_transitions(contract)
    if only := terms.get("usage_filter"):
        terms["usage_filter"] = {"initial": only, "current": only, "updates": []}
    return terms


def _v2(first: Json, current: Json) -> Json:
    only = first.get("usage_filter")
    filters = [{"starting_at": first["starting_at"]} | only] if only else []
    return _with_transitions(current) | {"usage_filter": filters}


def _with_transitions(contract: Json) -> Json:
    terms = dict(contract)
    only = terms.pop("transition", None)
    return terms | {"transitions": [only | {"to_contract_id": terms["id"]}] if only else []}
