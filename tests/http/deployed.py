"""Applications that tests run in server processes. Each charge adds a line to a file."""

import os
import time
from pathlib import Path

from onceward import Onceward, asgi, wsgi
from onceward.http import body

ROOT = Path(__file__).parents[2]
LEASE_SECONDS = 20


def charge(name):
    with open("charges", "a") as charges:
        charges.write(f"{name}\n")
    time.sleep(60 if name == "stuck" else 0.2)
    return {"worker": os.getpid()}


def used_store():
    once = Onceward()
    once.sweep()  # So that --preload forks a store that has connections and threads.
    return once


def bare_fastapi():
    from fastapi import FastAPI

    app = FastAPI()
    app.post("/{name}")(charge)
    return app


def fastapi():
    return asgi.IdempotencyMiddleware(bare_fastapi(), once=used_store(), lease=LEASE_SECONDS)


def flask():
    from flask import Flask

    app = Flask(__name__)
    app.post("/<name>")(charge)
    return wsgi.IdempotencyMiddleware(app, once=used_store(), lease=LEASE_SECONDS)


def impatient_flask():
    body.STALL_SECONDS = 0.5
    return flask()


def django_wsgi():
    from django.core.wsgi import get_wsgi_application

    _configure_django()
    return get_wsgi_application()


def django_asgi():
    from django.core.asgi import get_asgi_application

    _configure_django()
    return get_asgi_application()


def _configure_django():
    from django.conf import settings
    from django.http import JsonResponse
    from django.urls import path

    urls = [path("<name>", lambda request, name: JsonResponse(charge(name)))]
    settings.configure(
        ALLOWED_HOSTS=["*"],
        ROOT_URLCONF=type("Urls", (), {"urlpatterns": urls}),
        MIDDLEWARE=["onceward.django.IdempotencyMiddleware"],
        ONCEWARD={"lease": LEASE_SECONDS},
    )
