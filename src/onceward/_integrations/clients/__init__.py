"""The sending side: when a request is tried again, and with which key."""
