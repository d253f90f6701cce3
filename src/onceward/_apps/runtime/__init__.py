"""How the server, the proxy and the console listen: the limits and tuning of a process we own."""
