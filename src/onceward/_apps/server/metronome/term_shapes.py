"""The terms that a contract is made of, as requests give them."""

from enum import StrEnum
from typing import Literal, Self

from onceward._apps.server.metronome.shapes import Json, Name, Number, Time, Written


class _AnyCase(StrEnum):
    @classmethod
    def _missing_(cls, value: object) -> Self | None:
        return cls.__members__.get(str(value).upper())


class CommitType(_AnyCase):
    PREPAID = "PREPAID"
    POSTPAID = "POSTPAID"


class RateType(_AnyCase):
    COMMIT_RATE = "COMMIT_RATE"
    LIST_RATE = "LIST_RATE"


class Frequency(_AnyCase):
    WEEKLY = "WEEKLY"
    MONTHLY = "MONTHLY"
    QUARTERLY = "QUARTERLY"
    ANNUAL = "ANNUAL"


AccessType = Literal["SPEND", "QUANTITY"]


class AccessItem(Written):
    amount: Number
    starting_at: Time
    ending_before: Time


class AccessSchedule(Written):
    schedule_items: list[AccessItem]
    access_type: AccessType | None = None
    credit_type_id: str | None = None


class Priced(Written, kw_only=True):
    amount: Number | None = None
    unit_price: Number | None = None
    quantity: Number | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        by_amount = self.amount is not None
        if (self.unit_price is None) != by_amount or (self.quantity is None) != by_amount:
            raise ValueError("Give either `amount`, or both `unit_price` and `quantity`")


class InvoiceItem(Priced):
    timestamp: Time


class RecurringSchedule(Priced):
    starting_at: Time
    ending_before: Time
    frequency: Literal["WEEKLY", "MONTHLY", "QUARTERLY", "SEMI_ANNUAL", "ANNUAL"]
    amount_distribution: Literal["DIVIDED", "DIVIDED_ROUNDED", "EACH"]


class InvoiceSchedule(Written):
    schedule_items: list[InvoiceItem] | None = None
    recurring_schedule: RecurringSchedule | None = None
    credit_type_id: str | None = None
    do_not_invoice: bool | None = None


class Line(Written, kw_only=True):
    product_id: Name
    name: str | None = None
    custom_fields: dict[str, str] | None = None
    netsuite_sales_order_id: str | None = None


class Charge(Line):
    """A scheduled charge or a discount."""

    schedule: InvoiceSchedule


class ProfessionalService(Line):
    max_amount: Number
    unit_price: Number
    quantity: Number
    description: str | None = None


class Balance(Line, kw_only=True):
    description: str | None = None
    priority: Number | None = None
    rate_type: RateType | None = None
    rollover_fraction: Number | None = None
    applicable_product_ids: list[str] | None = None
    applicable_product_tags: list[str] | None = None
    specifiers: list[Json] | None = None
    hierarchy_configuration: Json | None = None
    temporary_id: str | None = None


class Credit(Balance):
    access_schedule: AccessSchedule


class Commit(Balance):
    type: CommitType
    access_schedule: AccessSchedule | None = None
    invoice_schedule: InvoiceSchedule | None = None
    amount: Number | None = None
    payment_gate_config: Json | None = None
    spend_tracker_attributes: Json | None = None


class AccessAmount(Written):
    unit_price: Number
    quantity: Number | None = None
    access_type: AccessType | None = None
    credit_type_id: str | None = None


class InvoiceAmount(Written):
    unit_price: Number
    quantity: Number
    credit_type_id: str


class Periods(Written):
    value: Number
    unit: Literal["PERIODS"] | None = None


class SubscriptionConfig(Written, omit_defaults=False):
    subscription_id: str
    apply_seat_increase_config: Json
    allocation: Literal["INDIVIDUAL", "POOLED"] = "POOLED"


class RecurringBalance(Balance, kw_only=True):
    """A recurring commit or credit."""

    priority: Number
    access_amount: AccessAmount
    commit_duration: Periods
    starting_at: Time
    ending_before: Time | None = None
    invoice_amount: InvoiceAmount | None = None
    recurrence_frequency: Literal["DAILY", "WEEKLY", "MONTHLY", "QUARTERLY", "ANNUAL"] | None = None
    proration: Literal["NONE", "FIRST", "LAST", "FIRST_AND_LAST"] | None = None
    proration_rounding: Json | None = None
    subscription_config: SubscriptionConfig | None = None


class OverrideSpecifier(Written):
    product_id: str | None = None
    product_tags: list[str] | None = None
    billing_frequency: Frequency | None = None
    pricing_group_values: dict[str, str] | None = None
    presentation_group_values: dict[str, str] | None = None
    commit_ids: list[str] | None = None
    recurring_commit_ids: list[str] | None = None
    any_commit_or_credit_ids: list[str] | None = None


class OverrideTier(Written):
    multiplier: Number
    size: Number | None = None


class Override(Written):
    starting_at: Time
    ending_before: Time | None = None
    type: Literal["OVERWRITE", "MULTIPLIER", "TIERED"] | None = None
    target: RateType | None = None
    product_id: str | None = None
    applicable_product_tags: list[str] | None = None
    override_specifiers: list[OverrideSpecifier] | None = None
    entitled: bool | None = None
    is_commit_specific: bool | None = None
    priority: Number | None = None
    multiplier: Number | None = None
    overwrite_rate: Json | None = None
    tiers: list[OverrideTier] | None = None


class SubscriptionRate(Written):
    product_id: Name
    billing_frequency: Frequency


class Subscription(Written):
    subscription_rate: SubscriptionRate
    collection_schedule: Literal["ADVANCE", "ARREARS"]
    proration: Json
    name: str | None = None
    description: str | None = None
    custom_fields: dict[str, str] | None = None
    starting_at: Time | None = None
    ending_before: Time | None = None
    initial_quantity: Number | None = None
    quantity_management_mode: Literal["SEAT_BASED", "QUANTITY_ONLY"] | None = None
    seat_config: Json | None = None
    billing_cycle_config: Json | None = None
    temporary_id: str | None = None
