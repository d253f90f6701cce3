"""Applications that tests run in server processes. Each charge adds a line to a file."""

import os
import time
from pathlib import Path

from onceward import Onceward, wsgi
from onceward._http import body

ROOT = Path(__file__).parents[2]
LEASE_SECONDS = 20


def charge(name):
    with open("charges", "a") as charges:
        charges.write(f"{name}\n")
    while os.path.exists(f"hold-{name}"):
        time.sleep(0.01)
    return {"worker": os.getpid()}


def bare_fastapi():
    from fastapi import FastAPI

    app = FastAPI()
    app.post("/{name}")(charge)
    return app


def impatient_flask():
    from flask import Flask

    body.STALL_SECONDS = 0.5
    app = Flask(__name__)
    app.post("/<name>")(charge)
    return wsgi.IdempotencyMiddleware(app, once=Onceward(), lease=LEASE_SECONDS)
