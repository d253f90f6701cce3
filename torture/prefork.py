"""A WSGI application that uWSGI loads once and then forks in C, where no Python hook runs."""

import json
import time
from contextlib import suppress

from onceward import Onceward, OncewardError
from onceward.wsgi import IdempotencyMiddleware
from torture.effects import effect
from torture.routes import LEASE_SECONDS
from torture.target import prepare

once = Onceward(prepare()["url"])


def charge(environ, start_response):
    key = environ["HTTP_IDEMPOTENCY_KEY"]
    body = json.dumps(effect(key)).encode()
    if key.endswith("3"):
        time.sleep(0.02)
    start_response("200 OK", [("content-length", str(len(body)))])
    return [body]


application = IdempotencyMiddleware(charge, once=once, lease=LEASE_SECONDS, wait=1)

# So the master has connections and threads, which its workers must not share.
with suppress(OncewardError):
    once.idempotent("warm-up", key=lambda: "warm-up", on_crash="rerun")(lambda: None)()
