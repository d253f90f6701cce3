"""The rows of each suite."""

FULL_STORES = ("sqlite", "postgres")
KEY_STORES = (*FULL_STORES, "redis")
