"""Onceward makes a retried operation take effect once."""

from onceward.errors import (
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
)
from onceward.fingerprint import derive_key
from onceward.instance import Onceward
from onceward.keys.attempt import RERUN, current
from onceward.meter import Metric

__all__ = [
    "RERUN",
    "AliasTaken",
    "ConfigurationError",
    "Conflict",
    "InProgress",
    "InvalidInput",
    "KeyForeign",
    "KeyReused",
    "Metric",
    "NotFound",
    "Onceward",
    "OncewardError",
    "OutcomeUnknown",
    "PreviousAttemptFailed",
    "ResultNotStored",
    "StoreUnavailable",
    "UniquenessKeyUsed",
    "current",
    "derive_key",
]
