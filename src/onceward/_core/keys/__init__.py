"""Idempotency keys: the first attempt runs, and every repeat gets its outcome."""
