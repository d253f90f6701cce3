"""The guarantee in front of an unmodified service: the ASGI middleware around a forwarder."""
