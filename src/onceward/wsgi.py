"""`Idempotency-Key` for any WSGI application."""

from onceward._http.adapters.wsgi import IdempotencyMiddleware, Request

__all__ = ["IdempotencyMiddleware", "Request"]
