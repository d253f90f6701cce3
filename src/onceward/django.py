"""`Idempotency-Key` for Django, under WSGI or ASGI."""

from onceward._http.adapters.django import IdempotencyMiddleware
from onceward._http.adapters.django_settings import signed_in_user

__all__ = ["IdempotencyMiddleware", "signed_in_user"]
