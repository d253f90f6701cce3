"""The programs: the command line, the server, the proxy and the console."""
