"""Django's settings are global, so tests share a bare set and override what they need."""

from contextlib import suppress
from itertools import count
from urllib.parse import urlsplit

import django
from django.conf import settings
from django.db import connections

_aliases = count()


def configure_django():
    if not settings.configured:
        # With no apps installed, REST framework has no AnonymousUser to give.
        settings.configure(SECRET_KEY="test", REST_FRAMEWORK={"UNAUTHENTICATED_USER": None})
        django.setup()


def database_settings(url):
    parts = urlsplit(url)
    database = {"ENGINE": "django.db.backends.sqlite3", "NAME": parts.path[1:]}
    if parts.scheme == "postgresql":
        database |= {"HOST": parts.hostname, "PORT": parts.port, "USER": parts.username}
        database["ENGINE"] = "django.db.backends.postgresql"
    return database


def add_database(url, stack, **settings):
    """Gives the alias of a new entry in Django's `DATABASES`."""
    configure_django()
    database = database_settings(url) | settings
    alias = f"ledger-{next(_aliases)}"
    connections.settings[alias] = connections.configure_settings({"default": database})["default"]

    def remove():
        with suppress(AttributeError):  # Before Django 5.1.
            connections[alias].close_pool()
        connections[alias].close()
        del connections.settings[alias]

    stack.callback(remove)
    return alias
