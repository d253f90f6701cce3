"""What operators do: look at keys and counts, and settle what waits for a person."""
