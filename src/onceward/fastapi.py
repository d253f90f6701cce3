"""`Idempotency-Key` for single FastAPI routes."""

from onceward._http.routes.fastapi import Idempotency

__all__ = ["Idempotency"]
