"""Metronome's endpoints for customers and their ingest aliases."""

from typing import Annotated

from msgspec import Meta, Struct

from onceward._apps.server.api import Api, NoQuery
from onceward._apps.server.call import Call
from onceward._apps.server.metronome.shapes import ById, Json, Name, Written, check_size
from onceward._base.errors import InvalidInput
from onceward._core.customers import MAX_ALIAS_LENGTH, MAX_ALIASES, Customer
from onceward._core.mechanism import within
from onceward._store.contract import Transaction

api = Api()

_MAX_LISTED = 100
#: Besides its name and aliases. A whole page of customers must fit in memory.
_MAX_CUSTOMER_BYTES = 32 * 1024
_MAX_CUSTOMER_VALUES = 2000

Alias = Annotated[str, Meta(min_length=1, max_length=MAX_ALIAS_LENGTH)]
Aliases = Annotated[list[Alias], Meta(max_length=MAX_ALIASES)]


class CreateCustomer(Written):
    name: Name
    ingest_aliases: Aliases | None = None
    #: An older way to give an alias.
    external_id: Alias | None = None
    custom_fields: dict[str, str] | None = None
    billing_config: Json | None = None
    customer_billing_provider_configurations: list[Json] | None = None
    customer_revenue_system_configurations: list[Json] | None = None


@api.post("/v1/customers", CreateCustomer, scope="admin")
def create_customer(call: Call, tx: Transaction, body: CreateCustomer) -> object:
    """Create a customer, unless another has one of its aliases."""
    details = body.as_json()
    aliases = details.pop("ingest_aliases", [])
    if external_id := details.pop("external_id", None):
        aliases = list(dict.fromkeys([external_id, *aliases]))
    name = details.pop("name")
    check_size("customer", details, _MAX_CUSTOMER_BYTES, _MAX_CUSTOMER_VALUES)
    custom_fields = details.pop("custom_fields", None)
    customer = within(
        tx,
        call.once.customers.create,
        name,
        ingest_aliases=aliases,
        custom_fields=custom_fields,
        details=details,
    )
    return {"data": _shown(customer)}


class ListCustomers(Struct):
    ingest_alias: Alias | None = None
    #: Joined by commas, as are the Salesforce ids.
    customer_ids: str | None = None
    salesforce_account_ids: str | None = None
    only_archived: bool = False
    limit: Annotated[int, Meta(ge=1, le=_MAX_LISTED)] = _MAX_LISTED
    next_page: str | None = None


@api.get("/v1/customers", ListCustomers, scope="read")
def list_customers(call: Call, tx: Transaction, query: ListCustomers) -> object:
    """List the active customers, or the archived ones, oldest first."""
    ids = None if query.customer_ids is None else query.customer_ids.split(",")
    if ids and len(ids) > _MAX_LISTED:
        raise InvalidInput(f"customer_ids may hold {_MAX_LISTED} ids, not {len(ids):,}.")
    page = within(
        tx,
        call.once.customers.list,
        ingest_alias=query.ingest_alias,
        ids=[] if query.salesforce_account_ids else ids,  # No customer here has such an account.
        archived=query.only_archived,
        after=query.next_page,
        limit=query.limit,
    )
    return {"data": [_shown(customer) for customer in page.items], "next_page": page.next}


@api.post("/v1/customers/archive", ById, scope="admin")
def archive_customer(call: Call, tx: Transaction, body: ById) -> object:
    """Archive a customer and its contracts for good. It keeps its aliases."""
    return {"data": {"id": within(tx, call.once.customers.archive, body.id).id}}


@api.get("/v1/customers/{customer_id}", NoQuery, scope="read")
def get_customer(call: Call, tx: Transaction, query: NoQuery) -> object:
    """Read a customer, archived or not."""
    return {"data": _shown(within(tx, call.once.customers.get, call.path_params["customer_id"]))}


class SetIngestAliases(Written):
    ingest_aliases: Aliases


@api.post("/v1/customers/{customer_id}/setIngestAliases", SetIngestAliases, scope="admin")
def set_ingest_aliases(call: Call, tx: Transaction, body: SetIngestAliases) -> object:
    """Replace all of a customer's aliases."""
    id = call.path_params["customer_id"]
    within(tx, call.once.customers.set_ingest_aliases, id, body.ingest_aliases, who=call.actor)
    return {}


class SetName(Written):
    name: Name


@api.post("/v1/customers/{customer_id}/setName", SetName, scope="admin")
def set_name(call: Call, tx: Transaction, body: SetName) -> object:
    """Rename a customer."""
    id = call.path_params["customer_id"]
    return {"data": _shown(within(tx, call.once.customers.set_name, id, body.name))}


def _shown(customer: Customer) -> Json:
    return customer.details | {
        "id": customer.id,
        "name": customer.name,
        "external_id": next(iter(customer.ingest_aliases), customer.id),
        "ingest_aliases": customer.ingest_aliases,
        "custom_fields": customer.custom_fields,
        "customer_config": {"salesforce_account_id": None},
        "created_at": customer.created_at,
        "updated_at": customer.updated_at,
        "archived_at": customer.archived_at,
    }
