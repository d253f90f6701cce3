"""`Idempotency-Key` for single Flask views."""

from onceward._http.routes.flask import idempotent

__all__ = ["idempotent"]
