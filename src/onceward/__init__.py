"""Onceward makes a retried operation take effect once."""

from onceward._base.errors import (
    AliasTaken,
    ConfigurationError,
    Conflict,
    InProgress,
    InvalidInput,
    KeyForeign,
    KeyReused,
    NotFound,
    OncewardError,
    OutcomeUnknown,
    PreviousAttemptFailed,
    ResultNotStored,
    StoreUnavailable,
    UniquenessKeyUsed,
    WrongEncryptionKey,
)
from onceward._base.fingerprint import derive_key
from onceward._core.admin.counters import Counters, Interval
from onceward._core.admin.key_erasure import ErasedKeys
from onceward._core.admin.key_records import Key, KeyStep
from onceward._core.admin.keys import Keys, Settled
from onceward._core.admin.status import Attention, Status
from onceward._core.audit import Change, Changes
from onceward._core.customers import Customer, Customers
from onceward._core.instance import Onceward
from onceward._core.keys.atomic import Atomic, AtomicBlock
from onceward._core.keys.attempt import RERUN, current
from onceward._core.keys.decorator import Idempotent, StepDecorator
from onceward._core.keys.outcome import Outcome
from onceward._core.keys.policy import KeyOptions
from onceward._core.keys.work import CurrentWork
from onceward._core.mechanism import Page
from onceward._core.meter import Metric
from onceward._core.resources import Resource, Resources
from onceward._core.tokens import Token, Tokens
from onceward._http.options import HttpOptions

__all__ = [
    "RERUN",
    "AliasTaken",
    "Atomic",
    "AtomicBlock",
    "Attention",
    "Change",
    "Changes",
    "ConfigurationError",
    "Conflict",
    "Counters",
    "CurrentWork",
    "Customer",
    "Customers",
    "ErasedKeys",
    "HttpOptions",
    "Idempotent",
    "InProgress",
    "Interval",
    "InvalidInput",
    "Key",
    "KeyForeign",
    "KeyOptions",
    "KeyReused",
    "KeyStep",
    "Keys",
    "Metric",
    "NotFound",
    "Onceward",
    "OncewardError",
    "Outcome",
    "OutcomeUnknown",
    "Page",
    "PreviousAttemptFailed",
    "Resource",
    "Resources",
    "ResultNotStored",
    "Settled",
    "Status",
    "StepDecorator",
    "StoreUnavailable",
    "Token",
    "Tokens",
    "UniquenessKeyUsed",
    "WrongEncryptionKey",
    "current",
    "derive_key",
]
