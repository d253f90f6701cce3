"""The requests that create and edit a contract."""

from typing import Annotated, Any, Generic, Literal, TypeVar

from msgspec import UNSET, Meta, UnsetType

from onceward._apps.server.metronome.shapes import (
    ById,
    Json,
    Name,
    Number,
    Time,
    UniquenessKey,
    Written,
)
from onceward._apps.server.metronome.term_shapes import (
    AccessItem,
    Charge,
    Commit,
    Credit,
    Frequency,
    InvoiceItem,
    Override,
    ProfessionalService,
    RateType,
    RecurringBalance,
    Subscription,
)

Added = TypeVar("Added")
Updated = TypeVar("Updated")

#: Named, so that the refusal can say that the fault is not a misspelling.
Unsupported = Annotated[Any, Meta(description="Not supported.")]


class ContractRequest(Written, kw_only=True):
    customer_id: str
    uniqueness_key: UniquenessKey | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        for name, shape in type(self).__annotations__.items():
            if shape is Unsupported and getattr(self, name) is not None:
                raise ValueError(f"Onceward does not support `{name}`. Leave it out")


class UsageFilter(Written):
    group_key: str
    group_values: list[str]
    starting_at: Time | None = None


class StatementSchedule(Written):
    frequency: Frequency
    day: Literal["FIRST_OF_MONTH", "CONTRACT_START", "CUSTOM_DATE"] | None = None
    billing_anchor_date: Time | None = None
    invoice_generation_starting_at: Time | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.day == "CUSTOM_DATE" and not self.billing_anchor_date:
            raise ValueError("The day CUSTOM_DATE needs `billing_anchor_date`")


class SpendTracker(Written):
    alias: str
    credit_type_id: str
    reset_frequency: Literal["BILLING_PERIOD"]
    applicable_spend_specifiers: list[Json]


class Transition(Written):
    type: Literal["RENEWAL"]
    from_contract_id: str
    future_invoice_behavior: Json | None = None


class CreateContract(ContractRequest):
    starting_at: Time
    ending_before: Time | None = None
    name: str | None = None
    custom_fields: dict[str, str] | None = None
    rate_card_id: str | None = None
    rate_card_alias: str | None = None
    package_id: str | None = None
    package_alias: str | None = None
    net_payment_terms_days: Number | None = None
    total_contract_value: Number | None = None
    netsuite_sales_order_id: str | None = None
    salesforce_opportunity_id: str | None = None
    multiplier_override_prioritization: Literal["LOWEST_MULTIPLIER", "EXPLICIT"] | None = None
    scheduled_charges_on_usage_invoices: Literal["ALL"] | None = None
    usage_filter: UsageFilter | None = None
    usage_statement_schedule: StatementSchedule | None = None
    transition: Transition | None = None
    commits: list[Commit] | None = None
    credits: list[Credit] | None = None
    recurring_commits: list[RecurringBalance] | None = None
    recurring_credits: list[RecurringBalance] | None = None
    overrides: list[Override] | None = None
    discounts: list[Charge] | None = None
    scheduled_charges: list[Charge] | None = None
    professional_services: list[ProfessionalService] | None = None
    subscriptions: list[Subscription] | None = None
    spend_trackers: list[SpendTracker] | None = None
    spend_threshold_configuration: Json | None = None
    prepaid_balance_threshold_configuration: Json | None = None
    hierarchy_configuration: Json | None = None
    billing_provider_configuration: Json | None = None
    revenue_system_configuration: Json | None = None
    reseller_royalties: Unsupported = None


class AccessItemUpdate(ById):
    amount: Number | None = None
    starting_at: Time | None = None
    ending_before: Time | None = None


class InvoiceItemUpdate(ById):
    timestamp: Time | None = None
    amount: Number | None = None
    unit_price: Number | None = None
    quantity: Number | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.amount is not None and (self.unit_price, self.quantity) != (None, None):
            raise ValueError("Give `amount` without `unit_price` and `quantity`")


class ScheduleUpdate(Written, Generic[Added, Updated]):
    add_schedule_items: list[Added] | None = None
    update_schedule_items: list[Updated] | None = None
    remove_schedule_items: list[ById] | None = None


class BalanceUpdate(Written, kw_only=True):
    """Where null is not the default, it removes the member."""

    access_schedule: ScheduleUpdate[AccessItem, AccessItemUpdate] | None = None
    product_id: Name | None = None
    name: str | None = None
    description: str | None = None
    rate_type: RateType | None = None
    hierarchy_configuration: Json | None = None
    priority: Number | UnsetType | None = UNSET
    rollover_fraction: Number | UnsetType | None = UNSET
    applicable_product_ids: list[str] | UnsetType | None = UNSET
    applicable_product_tags: list[str] | UnsetType | None = UNSET
    netsuite_sales_order_id: str | UnsetType | None = UNSET


class CreditUpdate(BalanceUpdate):
    credit_id: str


class CommitUpdate(BalanceUpdate):
    commit_id: str
    invoice_schedule: ScheduleUpdate[InvoiceItem, InvoiceItemUpdate] | None = None


class ChargeUpdate(Written):
    scheduled_charge_id: str
    invoice_schedule: ScheduleUpdate[InvoiceItem, InvoiceItemUpdate] | None = None
    netsuite_sales_order_id: str | UnsetType | None = UNSET


class AmountUpdate(Written):
    unit_price: Number | None = None
    quantity: Number | None = None


class RecurringUpdate(Written, kw_only=True):
    access_amount: AmountUpdate | None = None
    rate_type: RateType | None = None
    ending_before: Time | UnsetType | None = UNSET
    proration_rounding: Json | UnsetType | None = UNSET


class RecurringCreditUpdate(RecurringUpdate):
    recurring_credit_id: str


class RecurringCommitUpdate(RecurringUpdate):
    recurring_commit_id: str
    invoice_amount: AmountUpdate | None = None


class EditContract(ContractRequest):
    contract_id: str
    allow_contract_ending_before_finalized_invoice: bool | None = None
    update_contract_name: str | UnsetType | None = UNSET
    update_contract_end_date: Time | UnsetType | None = UNSET
    update_net_payment_terms_days: Number | UnsetType | None = UNSET
    add_commits: list[Commit] | None = None
    add_credits: list[Credit] | None = None
    add_recurring_commits: list[RecurringBalance] | None = None
    add_recurring_credits: list[RecurringBalance] | None = None
    add_overrides: list[Override] | None = None
    add_discounts: list[Charge] | None = None
    add_scheduled_charges: list[Charge] | None = None
    add_professional_services: list[ProfessionalService] | None = None
    add_subscriptions: list[Subscription] | None = None
    add_spend_trackers: list[SpendTracker] | None = None
    add_spend_threshold_configuration: Json | None = None
    add_prepaid_balance_threshold_configuration: Json | None = None
    update_commits: list[CommitUpdate] | None = None
    update_credits: list[CreditUpdate] | None = None
    update_scheduled_charges: list[ChargeUpdate] | None = None
    update_recurring_commits: list[RecurringCommitUpdate] | None = None
    update_recurring_credits: list[RecurringCreditUpdate] | None = None
    update_spend_threshold_configuration: Json | None = None
    update_prepaid_balance_threshold_configuration: Json | None = None
    archive_spend_trackers: list[str] | None = None
    archive_commits: list[ById] | None = None
    archive_credits: list[ById] | None = None
    archive_scheduled_charges: list[ById] | None = None
    remove_overrides: list[ById] | None = None
    add_billing_provider_configuration_update: Unsupported = None
    add_revenue_system_configuration_update: Unsupported = None
    add_reseller_royalties: Unsupported = None
    update_subscriptions: Unsupported = None
