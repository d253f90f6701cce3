"""The one HTTP policy that ASGI, WSGI, Django, the proxy and the server share."""
