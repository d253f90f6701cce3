"""An application as the released docs describe it. Both the release and today's code run it."""

import asyncio
import sqlite3
from contextlib import closing
from dataclasses import dataclass
from decimal import Decimal

import httpx
import psycopg

from onceward import OncewardError, asgi, current, derive_key, wsgi

#: Each request's key, and what it is sent with.
REQUESTS = {
    "guest": {"json": {"cents": 250, "note": "café"}},
    "bearer": {"json": {}, "headers": {"Authorization": "Bearer ann"}},
    "session": {"data": {"a": "1"}, "headers": {"Cookie": "sessionid=s1; _ga=GA1.2.3"}},
    "analytics": {"json": {}, "headers": {"Cookie": "_ga=GA1.2.3"}},
    "tenant": {"json": {}, "headers": {"Authorization": "Bearer ann", "Stripe-Account": "north"}},
    "query": {"params": {"b": "2", "a": "1"}, "content": b"\x00\xff"},
    "upload": {"files": {"receipt": ("a.txt", b"paid")}},
    "broken": {"json": {}},
}


@dataclass
class Receipt:
    reference: str
    total: Decimal


class Killed(BaseException):
    """Stops work midway, as the end of its process would."""


class Application:
    def __init__(self, once):
        self.once = once
        #: The key that each run of guarded work derived, in order.
        self.effects = []

    def use_keys(self, *, killed=False):
        """Make the same calls every time, and give what each was answered."""
        answers = {"derive_key": derive_key("acme", 7, Decimal("1.50"))}
        for org in ("default", "eu"):
            answers |= self._call_functions(self.once.org(org), org, killed)
        answers |= self._send_to_wsgi()
        return answers | asyncio.run(self.send_to_asgi())

    def refund(self, *, killed=False):
        """Gives its derived key. It runs again after a crash."""

        @self.once.idempotent("refund", key=lambda order: order, on_crash="rerun")
        def refund(order: str) -> str:
            derived = self._take_effect()
            if killed:
                raise Killed
            return derived

        return refund("o1")

    def transfer(self, url):
        """Gives whether a key in the application's own transaction replayed, and its result."""
        connect = sqlite3.connect if url.startswith("sqlite") else psycopg.connect
        with closing(connect(url.removeprefix("sqlite:///"))) as connection:
            with self.once.atomic(connection, "transfer", key="t1", params={"cents": 5}) as attempt:
                if not attempt.replayed:
                    attempt.result = {"row": 1}
            connection.commit()
        return attempt.replayed, attempt.result

    def _take_effect(self):
        self.effects.append(current().derive_key("bank"))
        return self.effects[-1]

    def _call_functions(self, once, org, killed):
        @once.idempotent("charge", key=lambda order: order)
        def charge(order: str, total: Decimal, tags: frozenset[str] = frozenset()) -> Receipt:
            derived = self._take_effect()
            if order == "declined":
                raise ValueError("The card was declined.")
            if order == "killed" and killed:
                raise Killed
            return Receipt(derived, total)

        @once.idempotent("secret", key=lambda order: order, store_result=False)
        def secret(order: str) -> str:
            return self._take_effect()

        calls = {
            "done": lambda: charge("o1", Decimal("9.90"), frozenset({"a", "b"})),
            "reused": lambda: charge("o1", Decimal("1.00")),
            "failed": lambda: charge("declined", Decimal(1)),
            "unknown": lambda: charge("killed", Decimal(1)),
            "not stored": lambda: secret("o1"),
        }
        return {f"{org} {name}": _answer(call) for name, call in calls.items()}

    def _reply(self):
        return 500 if current().key == "broken" else 201, self._take_effect().encode()

    def _send_to_wsgi(self):
        def app(environ, start_response):
            status, body = self._reply()
            start_response(f"{status} Whatever", [("Location", "/payments/1")])
            return [body]

        guarded = wsgi.IdempotencyMiddleware(app, once=self.once)
        with httpx.Client(transport=httpx.WSGITransport(guarded)) as client:
            return {f"wsgi {key}": _seen(_post(client, key)) for key in REQUESTS}

    async def send_to_asgi(self):
        async def app(scope, receive, send):
            status, body = self._reply()
            await send({"type": "http.response.start", "status": status, "headers": []})
            await send({"type": "http.response.body", "body": body})

        guarded = asgi.IdempotencyMiddleware(app, once=self.once, caller=lambda request: "ann")
        async with httpx.AsyncClient(transport=httpx.ASGITransport(guarded)) as client:
            return {f"asgi {key}": _seen(await _post(client, key)) for key in REQUESTS}


def _answer(call):
    try:
        return repr(call())
    except (OncewardError, ValueError, Killed) as error:
        return type(error).__name__


def _post(client, key):
    sent = REQUESTS[key]
    headers = {"Idempotency-Key": key, **sent.get("headers", {})}
    return client.post("http://shop.test/payments", **sent | {"headers": headers})


def _seen(reply):
    return [reply.status_code, reply.headers.get("location"), reply.text]
