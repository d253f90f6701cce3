"""httpx transports that give each POST an idempotency key, and retry it with that same key."""

from onceward._integrations.clients.httpx import AsyncIdempotentTransport, IdempotentTransport

__all__ = ["AsyncIdempotentTransport", "IdempotentTransport"]
