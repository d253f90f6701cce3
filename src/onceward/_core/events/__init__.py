"""Usage events, deduplicated by `transaction_id` for 34 days."""
