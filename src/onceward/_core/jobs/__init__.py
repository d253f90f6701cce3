"""Idempotent job requests: one job for each request id, however often it is sent."""
