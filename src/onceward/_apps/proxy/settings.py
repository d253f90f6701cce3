"""What `onceward proxy` hands to each of its workers."""

from typing import Any

from msgspec import Struct

SETTINGS_VARIABLE = "_ONCEWARD_PROXY_SETTINGS"


class Settings(Struct, frozen=True, kw_only=True):
    url: str
    upstream: str
    #: How long the upstream may stay silent.
    timeout_seconds: float = 60
    keep_host: bool = True
    caller_header: str | None = None
    #: Dotted paths into a JSON body.
    key_field: str | None = None
    fingerprint_fields: list[str] = []
    #: For the middleware.
    options: dict[str, Any] = {}
