"""Metronome's endpoints for alerts. They are stored and read back, and never evaluated."""

from itertools import chain
from typing import Literal

from msgspec import Struct

from onceward._apps.server.api import Api
from onceward._apps.server.call import Call
from onceward._apps.server.metronome.account import Account
from onceward._apps.server.metronome.records import Records, first_page, skip_to
from onceward._apps.server.metronome.shapes import ById, Json, Name, Number, UniquenessKey, Written
from onceward._apps.server.metronome.term_shapes import AccessType
from onceward._apps.server.metronome.terms import stamp, with_references
from onceward._base.times import from_ms
from onceward._core.mechanism import within
from onceward._core.resources import ALERT
from onceward._store.contract import Transaction

api = Api()

_PAGE_SIZE = 25

AlertType = Literal[
    "invoice_total_reached",
    "low_credit_balance_reached",
    "low_remaining_commit_balance_reached",
    "low_remaining_commit_percentage_reached",
    "low_remaining_contract_credit_and_commit_balance_reached",
    "low_remaining_contract_credit_and_commit_percentage_reached",
    "low_remaining_contract_credit_balance_reached",
    "low_remaining_contract_credit_percentage_reached",
    "low_remaining_credit_percentage_reached",
    "low_remaining_days_for_commit_segment_reached",
    "low_remaining_days_for_contract_credit_segment_reached",
    "low_remaining_days_in_plan_reached",
    "low_remaining_seat_balance_reached",
    "monthly_invoice_total_spend_threshold_reached",
    "spend_threshold_reached",
    "usage_threshold_reached",
]


class CreateAlert(Written):
    alert_type: AlertType
    name: Name
    threshold: Number
    uniqueness_key: UniquenessKey | None = None
    #: Without it, the alert is for every customer.
    customer_id: str | None = None
    plan_id: str | None = None
    billable_metric_id: str | None = None
    credit_type_id: str | None = None
    access_type: AccessType | None = None
    evaluate_on_create: bool | None = None
    credit_grant_type_filters: list[str] | None = None
    invoice_types_filter: list[str] | None = None
    alert_specifiers: list[Json] | None = None
    custom_field_filters: list[Json] | None = None
    group_values: list[Json] | None = None
    seat_filter: Json | None = None


@api.post("/v1/alerts/create", CreateAlert, scope="admin")
def create_alert(call: Call, tx: Transaction, body: CreateAlert) -> object:
    """Create an alert, unless its uniqueness key is in use."""
    members = with_references(body.as_json()) | stamp(from_ms(tx.now), call.actor)
    members["type"] = members.pop("alert_type")
    if body.customer_id is None:
        alert = Records(call, tx).create(ALERT, members, None)
    else:
        alert = Account(call, tx, body.customer_id).create(ALERT, members)
    return {"data": {"id": alert["id"]}}


class ArchiveAlert(ById):
    release_uniqueness_key: bool = False


@api.post("/v1/alerts/archive", ArchiveAlert, scope="admin")
def archive_alert(call: Call, tx: Transaction, body: ArchiveAlert) -> object:
    """Archive an alert, and free its uniqueness key if asked."""
    id = Records(call, tx).get(ALERT, body.id, None)["id"]
    within(tx, call.once.resources.archive, id, release_uniqueness_key=body.release_uniqueness_key)
    return {"data": {"id": id}}


class GetAlert(Struct):
    customer_id: str
    alert_id: str


@api.post("/v1/customer-alerts/get", GetAlert, writes=False, scope="read")
def get_alert(call: Call, tx: Transaction, body: GetAlert) -> object:
    """Read an alert that applies to a customer."""
    customer = within(tx, call.once.customers.get, body.customer_id)
    return {"data": _shown(Records(call, tx).get(ALERT, body.alert_id, customer.id))}


class ListAlerts(Struct):
    customer_id: str
    #: No alert here is ever disabled.
    alert_statuses: list[Literal["ENABLED", "DISABLED", "ARCHIVED"]] | None = None


@api.post("/v1/customer-alerts/list", ListAlerts, writes=False, scope="read")
def list_alerts(call: Call, tx: Transaction, body: ListAlerts) -> object:
    """List the alerts for every customer and then this one's own. `next_page` goes in the query."""
    customer = within(tx, call.once.customers.get, body.customer_id)
    records = Records(call, tx)
    alerts = chain(records.each(ALERT, None), records.each(ALERT, customer.id))
    statuses = body.alert_statuses or ["ENABLED"]
    page, cursor = first_page(
        skip_to(call.query.get("next_page"), alerts),
        lambda alert: _status_of(alert).upper() in statuses,
        _PAGE_SIZE,
    )
    return {"data": list(map(_shown, page)), "next_page": cursor}


def _status_of(alert: Json) -> str:
    return "archived" if "archived_at" in alert else "enabled"


def _shown(alert: Json) -> Json:
    updated_at = alert.get("archived_at", alert["created_at"])
    state = {"status": _status_of(alert), "updated_at": updated_at}
    return {"alert": alert | state, "customer_status": None}
