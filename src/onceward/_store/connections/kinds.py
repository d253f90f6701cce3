"""Recognises the user's connection, without importing a library that they do not use."""

import sys
from collections.abc import Callable
from functools import cache
from importlib import import_module
from typing import Any, cast

from onceward._base.errors import ConfigurationError
from onceward._store.connections.base import UserConnection

Adapter = Callable[[Any], UserConnection]

#: The library's module and class, then our module and what in it takes such an object.
_KINDS = [
    ("sqlite3", "Connection", "for_sqlite3", "Sqlite3Connection"),
    ("psycopg", "Connection", "for_psycopg", "PsycopgConnection"),
    ("psycopg", "AsyncConnection", "for_psycopg", "AsyncPsycopgConnection"),
    ("sqlalchemy", "Connection", "for_sqlalchemy", "SqlAlchemyConnection"),
    ("sqlalchemy.orm", "Session", "for_sqlalchemy", "SqlAlchemySession"),
    ("sqlalchemy.orm", "scoped_session", "for_sqlalchemy", "adapt_scoped"),
    ("sqlalchemy.ext.asyncio", "AsyncConnection", "for_sqlalchemy", "adapt_async"),
    ("sqlalchemy.ext.asyncio", "AsyncSession", "for_sqlalchemy", "adapt_async"),
    ("sqlalchemy.ext.asyncio", "async_scoped_session", "for_sqlalchemy", "adapt_scoped"),
    ("django.utils.connection", "ConnectionProxy", "for_django", "DjangoConnection"),
    ("django.db.backends.base.base", "BaseDatabaseWrapper", "for_django", "DjangoConnection"),
]


def adapt(connection: object) -> UserConnection:
    kind: type = type(connection)
    return _adapter_for(kind)(connection)


@cache
def _adapter_for(kind: type) -> Adapter:
    # Whoever has such a connection has imported its library.
    for library, name, module, adapter in _KINDS:
        if issubclass(kind, getattr(sys.modules.get(library), name, ())):
            return cast(Adapter, getattr(import_module(f"{__package__}.{module}"), adapter))
    raise ConfigurationError(
        "A key can share the transaction of a sqlite3, psycopg or Django connection, or of a "
        f"SQLAlchemy session or connection, not {kind.__module__}.{kind.__qualname__}."
    )
