"""Every error that Onceward raises, with the code and status that it has over HTTP."""


class OncewardError(Exception):
    """The message names the cause and what to do next."""

    #: As error replies name it.
    code: str = "internal_error"
    #: Its status over HTTP.
    status: int = 500
    #: Whether sending the same request again may succeed.
    retryable: bool = False


class ConfigurationError(OncewardError):
    """A URL, option or store that Onceward cannot work with."""

    code = "misconfigured"


class StoreUnavailable(OncewardError):
    """The store did not answer in time. Retry with the same key or id."""

    code = "store_unavailable"
    status = 503
    retryable = True


class Overloaded(StoreUnavailable):
    """Too much work is queued, so this was refused before it began."""

    code = "overloaded"


class WrongEncryptionKey(StoreUnavailable):
    """The store's records are under a key that this process lacks, so nothing ran."""

    code = "wrong_encryption_key"


class InvalidInput(OncewardError, ValueError):
    """The input was refused whole. Nothing ran and nothing was stored."""

    code = "invalid_request"
    status = 400


class TooLarge(InvalidInput):
    code = "too_large"
    status = 413


class UnsupportedEncoding(InvalidInput):
    code = "unsupported_encoding"
    status = 415


class UploadStalled(InvalidInput):
    code = "upload_stalled"
    status = 408
    retryable = True


class Unauthorized(OncewardError):
    code = "unauthorized"
    status = 401


class Forbidden(OncewardError):
    """The token is good, but its scopes do not cover what it asks for."""

    code = "forbidden"
    status = 403


class NotFound(OncewardError, LookupError):
    """The org has no such record."""

    code = "not_found"
    status = 404


class EventsGone(OncewardError):
    """Retention has deleted `count` events that are needed. The feed goes on after `cursor`."""

    code = "events_gone"
    status = 410
    count: int
    cursor: str

    def __init__(self, message: str, count: int = 0, cursor: str = "") -> None:
        super().__init__(message)
        self.count = count
        self.cursor = cursor


class Conflict(OncewardError):
    """The request clashes with something already recorded."""

    code = "conflict"
    status = 409


class KeyReused(Conflict):
    """The key was first used for a different request."""

    code = "idempotency_key_reused"


class KeyForeign(Conflict):
    """The key was first used with other credentials."""

    code = "idempotency_key_foreign"


class InProgress(Conflict):
    """The first attempt is still running."""

    code = "request_in_progress"
    retryable = True


class OutcomeUnknown(Conflict):
    """The first attempt died midway. Its effect may or may not have happened."""

    code = "outcome_unknown"


class ResultNotStored(Conflict):
    """The work is done, but its result was not kept and cannot be replayed."""

    code = "result_not_stored"


class PreviousAttemptFailed(OncewardError):
    """The first attempt raised an exception, and this is its replay."""

    code = "previous_attempt_failed"
    #: The name of the first exception's type, such as "CardDeclined". None if it was not kept.
    error_type: str | None

    def __init__(self, message: str, error_type: str | None = None) -> None:
        super().__init__(message)
        self.error_type = error_type


class Taken(Conflict):
    """A name that must be unique belongs to the record `conflicting_id`."""

    conflicting_id: str
    #: The alias or key that is taken.
    conflicting_value: str

    def __init__(self, message: str, conflicting_id: str = "", conflicting_value: str = "") -> None:
        super().__init__(message)
        self.conflicting_id = conflicting_id
        self.conflicting_value = conflicting_value


class AliasTaken(Taken):
    """The ingest alias belongs to another customer."""

    code = "ingest_alias_conflict"


class UniquenessKeyUsed(Taken):
    """The uniqueness key belongs to another resource."""

    code = "uniqueness_key_used"
