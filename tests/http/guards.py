"""The shop behind each of our guards: the middlewares, the proxy, and the guards on routes."""

import sqlite3
from contextlib import closing
from functools import reduce

import flask
import pytest
from django.core.handlers.asgi import ASGIHandler
from django.core.handlers.wsgi import WSGIHandler
from django.test import override_settings
from fastapi import Depends
from flask_cors import CORS
from starlette.middleware.cors import CORSMiddleware

import onceward.django
import onceward.flask
from onceward import asgi, wsgi
from onceward._apps.proxy.forward import Forwarder
from onceward._apps.proxy.upstream import Upstream
from onceward.fastapi import Idempotency
from tests.http.shop import django_urls, fastapi_app, flask_app
from tests.support.django import add_database, configure_django

MIDDLEWARES = ["asgi", "wsgi", "django", "django-async", "proxy"]
ROUTES = ["fastapi-route", "flask-route", "django-route", "django-async-route", "rest-route"]
TRANSACTIONS = [
    f"{name}-transaction" for name in ("fastapi", "flask", "django", "django-async", "rest")
]

#: A transaction has no lease, records no failure and cannot stream.
under_leases = pytest.mark.parametrize("api", MIDDLEWARES + ROUTES, indirect=True)
middlewares_only = pytest.mark.parametrize("api", MIDDLEWARES, indirect=True)


def framework_of(name):
    aliases = {"asgi": "fastapi", "proxy": "fastapi", "wsgi": "flask", "rest": "django"}
    first = name.partition("-")[0]
    return aliases.get(first, first)


def is_asgi(name):
    return framework_of(name) == "fastapi" or "async" in name


class Builder:
    """`layers` is how many guards a request passes, and `origins` adds a CORS middleware."""

    def __init__(self, name, shop, upstream, stack, layers, origins, options):
        self._name, self._shop, self._upstream, self._stack = name, shop, upstream, stack
        self._layers, self._origins, self._options = range(layers), origins, options
        self._transactional = name in TRANSACTIONS
        self._file = options["once"].location

    def build(self):
        if self._name == "proxy":
            return self._proxy()
        return getattr(self, f"_{framework_of(self._name)}")()

    def _proxy(self):
        self._upstream.app = self._with_cors(fastapi_app(self._shop))
        for _ in self._layers[1:]:
            self._upstream.app.add_middleware(asgi.IdempotencyMiddleware, **self._options)
        forwarder = Forwarder(Upstream(self._upstream.address, 60), keep_host=True)
        return asgi.IdempotencyMiddleware(forwarder, **self._options)

    def _fastapi(self):
        def get_connection():
            with closing(sqlite3.connect(self._file, 30, check_same_thread=False)) as connection:
                yield connection

        if self._name in MIDDLEWARES:
            app = self._with_cors(fastapi_app(self._shop))
            for _ in self._layers:
                app.add_middleware(asgi.IdempotencyMiddleware, **self._options)
            return app
        idempotent = Idempotency(**self._options)
        transaction = get_connection if self._transactional else None
        guards = [Depends(idempotent(transaction=transaction)) for _ in self._layers]
        idempotent.install(app := self._with_cors(fastapi_app(self._shop, guards)))
        return app

    def _with_cors(self, app):
        if self._origins:
            allowed = {"allow_origins": self._origins, "allow_methods": ["*"]}
            app.add_middleware(CORSMiddleware, allow_credentials=True, **allowed)
        return app

    def _flask(self):
        def get_db():
            if "db" not in flask.g:
                flask.g.db = sqlite3.connect(self._file, 30)
            return flask.g.db

        if self._name in MIDDLEWARES:
            app = flask_app(self._shop)
            for _ in self._layers:
                app.wsgi_app = wsgi.IdempotencyMiddleware(app.wsgi_app, **self._options)
        else:
            transaction = get_db if self._transactional else None
            guard = onceward.flask.idempotent(transaction=transaction, **self._options)
            app = flask_app(self._shop, self._in_layers(guard))
            app.teardown_appcontext(lambda error: "db" in flask.g and flask.g.db.close())
        if self._origins:
            CORS(app, origins=self._origins, supports_credentials=True)
        return app

    def _django(self):
        configure_django()
        is_async = is_asgi(self._name)
        middleware = ["corsheaders.middleware.CorsMiddleware"] if self._origins else []
        if self._name in MIDDLEWARES:
            middleware[:0] = ["onceward.django.IdempotencyMiddleware" for _ in self._layers]
            urls = django_urls(self._shop, is_async=is_async)
        else:
            urls = django_urls(self._shop, self._django_decorator(), is_async=is_async)
        self._stack.enter_context(
            override_settings(
                ONCEWARD=self._options,
                ALLOWED_HOSTS=["*"],
                MIDDLEWARE=middleware,
                CORS_ALLOWED_ORIGINS=self._origins or [],
                CORS_ALLOW_CREDENTIALS=True,
                ROOT_URLCONF=urls,
            )
        )
        return ASGIHandler() if is_async else WSGIHandler()

    def _django_decorator(self):
        from rest_framework.decorators import api_view, authentication_classes

        alias = self._transactional and add_database(f"sqlite:///{self._file}", self._stack)
        guard = self._in_layers(onceward.django.idempotent(transaction=alias))
        if not self._name.startswith("rest"):
            return guard
        as_api = api_view(["GET", "POST", "PUT", "PATCH", "DELETE"])
        return lambda view: as_api(authentication_classes([])(guard(view)))

    def _in_layers(self, guard):
        return lambda view: reduce(lambda inner, _: guard(inner), self._layers, view)
