"""An adapter for `requests` that gives each POST an idempotency key, and retries it with that."""

from onceward._integrations.clients.requests import IdempotentAdapter

__all__ = ["IdempotentAdapter"]
