"""Redis and Valkey, Cluster included, for keys alone."""
