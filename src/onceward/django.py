"""`Idempotency-Key` for Django, under WSGI or ASGI."""

from onceward._http.adapters.django import IdempotencyMiddleware
from onceward._http.adapters.django_settings import signed_in_user
from onceward._http.routes.django import idempotent

__all__ = ["IdempotencyMiddleware", "idempotent", "signed_in_user"]
