"""Flask and Django applications that keep a ledger."""

from functools import cache, wraps

import flask
from asgiref.sync import sync_to_async
from django.core.handlers.wsgi import WSGIHandler
from django.db import models, transaction
from django.http import HttpResponse, StreamingHttpResponse
from django.test import override_settings
from django.urls import path
from flask_sqlalchemy import SQLAlchemy
from sqlalchemy import event, text

import onceward.django
import onceward.flask
from tests.http.routes.fastapi_sites import POOL
from tests.http.routes.ledger import Declined, Writer, connect
from tests.support.django import add_database, configure_django


def _flask_app(shop, once, transaction, look_up_user, **options):
    app = flask.Flask(__name__)
    app.register_error_handler(Declined, lambda error: ("", 402))

    def login_required(view):
        @wraps(view)
        def checked():
            look_up_user()
            if (token := flask.request.headers.get("token", "ann")) == "revoked":
                flask.abort(401)
            flask.g.user = token.partition(".")[0]
            return view()

        return checked

    @app.post("/ledger")
    @login_required
    @onceward.flask.idempotent(
        once, transaction=transaction, caller=lambda request: flask.g.user, **options
    )
    def ledger():
        status, body = shop.perform_blocking(flask.request.args["do"], Writer(transaction()))
        return body, status

    return app


def flask_sqlalchemy(shop, once, stack, **options):
    db = SQLAlchemy(engine_options=POOL)

    def look_up_user():
        return db.session.scalar(text("SELECT 1"))

    app = _flask_app(shop, once, db.session, look_up_user, **options)
    app.config["SQLALCHEMY_DATABASE_URI"] = shop.url.replace("postgresql:", "postgresql+psycopg:")
    db.init_app(app)
    event.listen(db.session, "after_commit", shop.on_commit)
    with app.app_context():
        stack.callback(db.engine.dispose)
    return app


def flask_psycopg(shop, once, stack, **options):
    def get_db():
        if "db" not in flask.g:
            flask.g.db = connect(shop.url)
        return flask.g.db

    app = _flask_app(shop, once, get_db, lambda: None, **options)
    app.teardown_appcontext(lambda error: "db" in flask.g and flask.g.db.close())
    return app


@cache
def _django_entry():
    class Entry(models.Model):
        amount = models.IntegerField(primary_key=True)
        receipt = models.TextField()

        class Meta:
            app_label = "shop"
            db_table = "ledger"

    return Entry


class DjangoWriter:
    def __init__(self, alias, shop):
        self._alias = alias
        self._shop = shop

    async def add(self, amount, receipt):
        _django_entry().objects.using(self._alias).create(amount=amount, receipt=receipt)
        transaction.on_commit(self._shop.on_commit, self._alias)

    async def call(self, method):
        if method == "commit":
            transaction.commit(self._alias)
        elif method == "rollback":
            transaction.set_rollback(True, self._alias)

    def block(self):
        return transaction.atomic(self._alias)


def serve_django(stack, view, **settings):
    configure_django()
    urls = type("Urls", (), {"urlpatterns": [path("ledger", view)]})
    settings = {"ALLOWED_HOSTS": ["*"], "MIDDLEWARE": [], "ROOT_URLCONF": urls, **settings}
    stack.enter_context(override_settings(**settings))
    return WSGIHandler()


class User:
    is_authenticated = True

    def __init__(self, token):
        self.pk = token.partition(".")[0]


def tokens_middleware(get_response):
    def middleware(request):
        if (token := request.headers.get("token", "ann")) == "revoked":
            return HttpResponse(status=401)
        request.user = User(token) if token else None
        return get_response(request)

    middleware.process_exception = lambda request, error: (
        HttpResponse(status=402) if isinstance(error, Declined) else None
    )
    return middleware


def _respond(shop, alias, request):
    status, body = shop.perform_blocking(request.GET["do"], DjangoWriter(alias, shop))
    return (HttpResponse if isinstance(body, bytes) else StreamingHttpResponse)(body, status=status)


def django_view(shop, once, stack, *, database=None, is_async=False, **options):
    alias = add_database(shop.url, stack, **(database or {}))

    def view(request):
        return _respond(shop, alias, request)

    async def async_view(request):
        return await sync_to_async(view)(request)

    guard = onceward.django.idempotent(transaction=alias, **options)
    middleware = [f"{__name__}.tokens_middleware"]
    settings = {"MIDDLEWARE": middleware, "ONCEWARD": {"once": once}}
    return serve_django(stack, guard(async_view if is_async else view), **settings)


def rest_framework(shop, once, stack, *, database=None, **options):
    alias = add_database(shop.url, stack, **(database or {}))
    from rest_framework import exceptions, renderers, response, views

    class Tokens:
        def authenticate(self, request):
            if (token := request.headers.get("token", "ann")) == "revoked":
                raise exceptions.AuthenticationFailed
            return (User(token), token) if token else None

        def authenticate_header(self, request):
            return "Token"

    class Plain(renderers.BaseRenderer):
        media_type = "text/plain"

        def render(self, data, *arguments):
            return data if isinstance(data, bytes) else b""

    class Ledger(views.APIView):
        authentication_classes = (Tokens,)
        renderer_classes = (Plain,)

        @onceward.django.idempotent(transaction=alias, **options)
        def post(self, request):
            reply = _respond(shop, alias, request)
            return reply if reply.streaming else response.Response(reply.content, reply.status_code)

        def handle_exception(self, error):
            if isinstance(error, Declined):
                return response.Response(status=402)
            return super().handle_exception(error)

    return serve_django(stack, Ledger.as_view(), ONCEWARD={"once": once})
