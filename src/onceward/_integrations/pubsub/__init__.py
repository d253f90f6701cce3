"""Jobs over Google Cloud Pub/Sub. Google's packages load when a connection is first made."""
