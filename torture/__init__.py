"""The fault run: real processes, retrying clients, injected faults, and a checker."""
