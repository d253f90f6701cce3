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
from onceward._core.instance import Onceward
from onceward._core.keys.attempt import RERUN, current
from onceward._core.mechanism import Page
from onceward._core.meter import Metric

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
    "Page",
    "PreviousAttemptFailed",
    "ResultNotStored",
    "StoreUnavailable",
    "UniquenessKeyUsed",
    "WrongEncryptionKey",
    "current",
    "derive_key",
]
