"""`Idempotency-Key` for any ASGI application."""

from onceward._http.adapters.asgi import IdempotencyMiddleware

__all__ = ["IdempotencyMiddleware"]
