"""Errors, time, JSON, digests, blocking and forks."""
