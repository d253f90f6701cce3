"""Events in bulk: from files, to files, and on to another service."""
