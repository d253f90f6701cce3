"""Every framework, library and style that `transaction=` is tested with."""

from functools import partial

import pytest

from tests.http.routes import fastapi_sites, wsgi_sites

_ATOMIC_REQUESTS = {"ATOMIC_REQUESTS": True}


def _fastapi(dependency):
    return lambda shop, once, stack, **options: fastapi_sites.build(
        dependency, shop, once, [], **options
    )


SITES = {
    **{
        f"fastapi-{name}": _fastapi(getattr(fastapi_sites, name))
        for name in (
            *("session", "session_begin", "sqlmodel_session", "connection_begin"),
            *("async_session", "async_session_begin", "async_connection"),
            *("psycopg_pooled", "async_psycopg_transaction", "sqlite3_connection"),
        )
    },
    "flask-sqlalchemy": wsgi_sites.flask_sqlalchemy,
    "flask-psycopg": wsgi_sites.flask_psycopg,
    "django-view": wsgi_sites.django_view,
    "django-async_view": partial(wsgi_sites.django_view, is_async=True),
    "django-atomic_requests": partial(wsgi_sites.django_view, database=_ATOMIC_REQUESTS),
    "django-rest": wsgi_sites.rest_framework,
    "django-rest_atomic_requests": partial(wsgi_sites.rest_framework, database=_ATOMIC_REQUESTS),
}
ONE_OF_EACH = ["fastapi-session", "fastapi-async_session_begin", "flask-sqlalchemy", "django-rest"]


def on_each_store(names):
    """Each site's name with that of every store that its library can reach."""
    return [
        f"{name}-{store}"
        for name in names
        for store, foreign in (("sqlite", "psycopg"), ("postgres", "sqlite3"))
        if foreign not in name
    ]


def only(*names):
    return pytest.mark.parametrize("site", on_each_store(names), indirect=True)
