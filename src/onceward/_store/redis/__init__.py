"""Keys on Redis or Valkey, a single server or a Cluster."""
