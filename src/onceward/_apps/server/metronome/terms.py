"""Completes terms as they were sent with what Metronome's replies add: ids, times and defaults."""

from datetime import datetime
from decimal import Context
from uuid import uuid4

from onceward._apps.server.metronome.records import time_of
from onceward._apps.server.metronome.shapes import Json, check_number
from onceward._base.errors import InvalidInput
from onceward._base.jsontext import MAX_EXPONENT

#: The lists of a contract that an edit can add to. Each entry gets an id.
LISTS = (
    "commits",
    "credits",
    "recurring_commits",
    "recurring_credits",
    "subscriptions",
    "overrides",
    "discounts",
    "scheduled_charges",
    "professional_services",
)
SCHEDULES = ("access_schedule", "invoice_schedule", "schedule")

#: Metronome's id for US cents, its default unit.
_USD = "2714e483-4ff1-48e4-9e25-ac732e8f24f2"
#: Wide enough that no product of two admitted numbers is rounded.
_EXACT = Context(prec=2 * MAX_EXPONENT)


def stamp(now: datetime, actor: str) -> Json:
    return {"created_at": now.isoformat().replace("+00:00", "Z"), "created_by": actor}


def complete_contract(sent: Json, made: Json) -> Json:
    start = sent["starting_at"]
    contract: Json = {"commits": [], "credits": [], "overrides": [], "scheduled_charges": []}
    contract |= sent | made
    schedule = sent.get("usage_statement_schedule", {"frequency": "MONTHLY"})
    month = time_of(sent, "starting_at").date().replace(day=1)
    anchor = start if schedule.get("day") == "CONTRACT_START" else f"{month}T00:00:00Z"
    contract["usage_statement_schedule"] = {"billing_anchor_date": anchor} | schedule
    if (hierarchy := sent.get("hierarchy_configuration")) is not None and "parent" not in hierarchy:
        contract["hierarchy_configuration"] = {"children": []} | hierarchy
    return contract | complete_lists(sent, "", made, contract)


def complete_lists(sent: Json, prefix: str, made: Json, contract: Json) -> Json:
    lists = {
        name: [{"id": str(uuid4())} | made | entry for entry in sent[prefix + name]]
        for name in LISTS
        if prefix + name in sent
    }
    entries = [entry for listed in lists.values() for entry in listed]
    ids = {entry["temporary_id"]: entry["id"] for entry in entries if "temporary_id" in entry}
    for entry in entries:
        _resolve_temporary_ids(entry, ids)
    for subscription in lists.get("subscriptions", ()):
        _complete_subscription(subscription, contract)
    return {
        prefix + name: [complete(name, entry) for entry in listed] for name, listed in lists.items()
    }


def complete(list_name: str, sent: Json) -> Json:
    entry = with_references(sent)
    for name in entry.keys() & SCHEDULES:
        schedule = entry[name] = with_references(entry[name])
        if "schedule_items" in schedule:
            schedule["schedule_items"] = [new_item(item) for item in schedule["schedule_items"]]
    match list_name:
        case "credits":
            entry["type"] = "CREDIT"
        case "overrides" if "tiers" in entry:
            entry["override_tiers"] = entry.pop("tiers")
        case "recurring_commits" | "recurring_credits":
            entry = {"anchor_date": entry["starting_at"], "rate_type": "LIST_RATE"} | entry
            entry["access_amount"] = {"credit_type_id": _USD} | entry["access_amount"]
    return entry


def with_references(sent: Json) -> Json:
    """Onceward has no catalogue, so the id of a product or a unit is also its name."""
    entry = dict(sent)
    for name in ("product", "credit_type", "invoice_contract"):
        if (id := sent.get(f"{name}_id")) is not None:
            entry[name] = {"id": id, "name": "USD (cents)" if id == _USD else id}
    return entry


def new_item(sent: Json) -> Json:
    item = {"id": str(uuid4())} | sent
    return item | prices(sent, sent) if "timestamp" in sent else item


def prices(sent: Json, item: Json) -> Json:
    """All three figures of an invoice item, of which a request gives `amount` or the other two."""
    if "amount" in sent:
        return {"amount": sent["amount"], "unit_price": sent["amount"], "quantity": 1}
    try:
        return {"amount": check_number(_EXACT.multiply(item["unit_price"], item["quantity"]))}
    except ValueError as error:
        raise InvalidInput(f"`unit_price` times `quantity` cannot be stored. {error}.") from None


def _complete_subscription(entry: Json, contract: Json) -> None:
    start = entry.setdefault("starting_at", contract["starting_at"])
    entry.setdefault("quantity_management_mode", "QUANTITY_ONLY")
    entry["billing_periods"] = {}
    entry["subscription_rate"] = with_references(entry["subscription_rate"])
    in_advance = entry["collection_schedule"] == "ADVANCE"
    behavior = "BILL_IMMEDIATELY" if in_advance else "BILL_ON_NEXT_COLLECTION_DATE"
    entry["proration"] = {"is_prorated": False, "invoice_behavior": behavior} | entry["proration"]
    quantity = entry.get("initial_quantity")
    entry["quantity_schedule"] = (
        [] if quantity is None else [{"quantity": quantity, "starting_at": start}]
    )
    if (cycle := entry.get("billing_cycle_config")) is not None:
        cycle.setdefault("anchor_date", contract["usage_statement_schedule"]["billing_anchor_date"])
        cycle.setdefault("invoice_placement", "ON_USAGE_INVOICE")


def _resolve_temporary_ids(entry: Json, ids: dict[str, str]) -> None:
    if config := entry.get("subscription_config"):
        config["subscription_id"] = ids.get(config["subscription_id"], config["subscription_id"])
    for specifier in entry.get("override_specifiers", ()):
        for name in ("commit_ids", "recurring_commit_ids", "any_commit_or_credit_ids"):
            if name in specifier:
                specifier[name] = [ids.get(id, id) for id in specifier[name]]
