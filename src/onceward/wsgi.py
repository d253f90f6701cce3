"""`Idempotency-Key` for any WSGI application."""

from onceward._http.adapters.wsgi import IdempotencyMiddleware
from onceward._http.adapters.wsgi_arrival import Request

__all__ = ["IdempotencyMiddleware", "Request"]
