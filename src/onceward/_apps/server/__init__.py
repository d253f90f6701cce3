"""`onceward serve`: the mechanisms over HTTP."""
