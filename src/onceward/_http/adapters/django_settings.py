"""The store and the options that a Django project's settings name."""

import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any
from urllib.parse import quote, urlencode
from weakref import WeakValueDictionary

from django.conf import settings
from django.contrib.auth import SESSION_KEY
from django.db import connections
from django.db.backends.signals import connection_created
from django.http import HttpRequest
from django.utils.module_loading import import_string

from onceward._base.errors import ConfigurationError
from onceward._core.admin.backup import store_file
from onceward._core.instance import Onceward, internals

#: The `OPTIONS` of a PostgreSQL database that say how to reach it.
_REACHING = ("ssl", "service", "passfile", "hostaddr", "channel_binding", "gss", "krb")

#: So that the middleware and all guarded views share connections.
_by_url: WeakValueDictionary[object, Onceward] = WeakValueDictionary()


def signed_in_user(request: HttpRequest) -> str | None:
    """The default caller. With None, a key belongs to the credentials that first used it."""
    user: Any = getattr(request, "user", None)
    if user is None or not user.is_authenticated or user.pk is None:
        return None
    # The view may go by a token, as REST framework does, which need not be the session's user's.
    if "HTTP_AUTHORIZATION" in request.META and SESSION_KEY in getattr(request, "session", ()):
        return None
    return str(user.pk)


def options_from_settings(database: str | None = None, **own: Any) -> dict[str, Any]:
    """Arguments for the HTTP policy. Unless a store is named, it is this database of Django's."""
    setting = getattr(settings, "ONCEWARD", {})
    if not isinstance(setting, dict):
        raise ConfigurationError('The ONCEWARD setting is a dict, such as {"url": "sqlite:///…"}.')
    options: dict[str, Any] = {name.lower(): value for name, value in setting.items()}
    if "url" in options and "once" in options:
        raise ConfigurationError('The ONCEWARD setting takes "url" or "once", not both.')
    options = {"caller": signed_in_user} | options | own
    for name in ("once", "caller", "key", "fingerprint", "on_crash"):
        if isinstance(options.get(name), str) and "." in options[name]:
            options[name] = import_string(options[name])
    url = options.pop("url", None) or os.environ.get("ONCEWARD_URL")
    if "once" not in options:
        options["once"] = _open(url) if url or not database else _open_database(database)
    if isinstance(once := options["once"], Onceward):
        for alias in connections:
            if is_store(alias, once):
                take_turns(alias)
    return options


def is_store(alias: str, once: Onceward) -> bool:
    """Whether this database of Django's is the store's own SQLite file."""
    connection, file = connections[alias], store_file(internals(once).store)
    if connection.vendor != "sqlite" or file is None:
        return False
    return bool(os.path.realpath(connection.settings_dict["NAME"]) == os.path.realpath(file))


def take_turns(alias: str) -> None:
    """Have the transactions of an SQLite database wait for its write lock as they begin.

    By default, one that reads and then writes fails at once if we have written in between.
    """

    def on_connection(connection: Any, **signal: object) -> None:
        if (
            connection.alias == alias
            and connection.vendor == "sqlite"
            and _begin_immediate not in connection.execute_wrappers
        ):
            connection.execute_wrappers.insert(0, _begin_immediate)

    connection_created.connect(on_connection, weak=False, dispatch_uid=f"{__name__}.{alias}")
    on_connection(connections[alias])  # It may be open already.


def _begin_immediate(execute: Callable[..., object], sql: str, *rest: object) -> object:
    # Django has the option transaction_mode only since 5.1. With that set, it names the mode.
    return execute("BEGIN IMMEDIATE" if sql == "BEGIN" else sql, *rest)


def _open(url: str | Path | None) -> Onceward:
    if not url:
        raise ConfigurationError(
            'Name the store in your settings: ONCEWARD = {"url": BASE_DIR / "onceward.db"}. '
            "Or set the environment variable ONCEWARD_URL."
        )
    once = _by_url.get(url) or Onceward(f"sqlite:///{url}" if isinstance(url, Path) else url)
    return _by_url.setdefault(url, once)


def _open_database(alias: str) -> Onceward:
    connection: Any = connections[alias]
    if connection.vendor == "sqlite":
        if connection.is_in_memory_db():
            raise ConfigurationError(
                "Keys cannot be kept in a database in memory. For tests, give it a file in "
                f'DATABASES["{alias}"]: "TEST": {{"NAME": BASE_DIR / "test.sqlite3"}}.'
            )
        once = _open(Path(connection.settings_dict["NAME"]))
    elif connection.vendor == "postgresql":
        once = _open(_postgres_url(connection.settings_dict))
    else:
        raise ConfigurationError(
            f"Keys can commit with rows in SQLite or PostgreSQL, not {connection.display_name}."
        )
    _close_with_test_database(connection.creation, once)
    return once


def _postgres_url(database: Mapping[str, Any]) -> str:
    query = {name.lower(): database[name] for name in ("HOST", "PORT", "USER", "PASSWORD")}
    query |= {n: value for n, value in database["OPTIONS"].items() if n.startswith(_REACHING)}
    given = {name: value for name, value in query.items() if value}
    return f"postgresql:///{quote(database['NAME'], safe='')}?{urlencode(given, quote_via=quote)}"


def _close_with_test_database(creation: Any, once: Onceward) -> None:
    """PostgreSQL will not drop a database that we are connected to, and Django gives no signal."""
    destroy = creation.destroy_test_db

    def destroy_test_db(*arguments: object, **options: object) -> None:
        once.close()
        destroy(*arguments, **options)

    creation.destroy_test_db = destroy_test_db
