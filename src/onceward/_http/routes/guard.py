"""One route's options, and the rules for a request that passes more than one guard."""

from collections.abc import Mapping
from typing import Any
from weakref import WeakValueDictionary

from onceward._base.errors import ConfigurationError, OncewardError
from onceward._core.instance import Onceward, internals
from onceward._core.keys.outcome import Outcome
from onceward._http import cors
from onceward._http.arrival import Arrival
from onceward._http.policy import HttpPolicy
from onceward._http.routes.transaction import RequestTransaction
from onceward._store.contract import JoiningBackend

#: Names the transaction in the request's ASGI scope or WSGI environ, for guards further in.
IN_TRANSACTION = "onceward.transaction"
SAFE_METHODS = frozenset({"GET", "HEAD", "OPTIONS", "TRACE"})

_FOR_MIDDLEWARE = ("include", "exclude")
_FOR_LEASES = ("lease", "deadline", "on_crash", "rerun_within")


def check_own_options(options: Mapping[str, Any], *, transactional: bool) -> None:
    """Refuse what would mean nothing on this route. Shared defaults may still hold it."""
    for name in options:
        if name in _FOR_MIDDLEWARE:
            raise ConfigurationError(f"{name} is for the middleware. A guard covers its own route.")
        if transactional and name in _FOR_LEASES:
            raise ConfigurationError(
                f"{name} means nothing with transaction=, since a crash undoes the whole request."
            )


class RouteGuard:
    def __init__(self, once: Onceward, *, transactional: bool, **options: Any) -> None:
        dropped = _FOR_MIDDLEWARE + _FOR_LEASES if transactional else _FOR_MIDDLEWARE
        self.policy = HttpPolicy(once, **{n: v for n, v in options.items() if n not in dropped})
        self.once = once
        self.transactional = transactional
        if transactional and not isinstance(internals(once).store.backend, JoiningBackend):
            raise ConfigurationError(
                f"{once.location} cannot share a transaction with your rows. Give Onceward the "
                "URL of your SQLite or PostgreSQL database, or leave transaction= out."
            )
        self._open: WeakValueDictionary[bytes, RequestTransaction] = WeakValueDictionary()

    def covers(self, method: str) -> bool:
        # A handler that relies on our commit needs it with any method, and with no key too.
        return method not in SAFE_METHODS if self.transactional else self.policy.guards(method, "")

    async def prepare(self, arrival: Arrival) -> RequestTransaction | Outcome:
        """Give the request's transaction, which has yet to begin, or a refusal."""
        try:
            key = await self._key_of(arrival)
            request = None if key is None else await self.policy.request_for(arrival, key)
        except OncewardError as error:
            return await cors.readable(arrival, self.policy.refusal(error))
        if outer := arrival.claimed(None):
            outer.release()
            raise ConfigurationError(
                "A middleware or another guard has claimed this request's key already, so "
                "transaction= cannot commit it with your rows. Exclude this route from that one."
            )
        if arrival.body is not None:
            arrival.rewind()
        return RequestTransaction(self.once, self.policy, request, self._open)

    async def begin(self, arrival: Arrival, connection: object) -> RequestTransaction | Outcome:
        """For a blocking view: give the open transaction, or else the replay or refusal to send."""
        transaction = await self.prepare(arrival)
        if isinstance(transaction, Outcome):
            return transaction
        answer = await transaction.begin_patiently(connection)
        return await cors.readable(arrival, answer) if answer else transaction

    async def pass_through(
        self, arrival: Arrival, outer: RequestTransaction, connection: object
    ) -> Outcome | None:
        """The request is in an earlier guard's transaction. Gives a refusal, if one is due."""
        try:
            key = await self._key_of(arrival)
        except OncewardError as error:
            return self.policy.refusal(error)
        if key not in (None, outer.work.key) or (self.transactional and not outer.has(connection)):
            raise ConfigurationError(
                "This route has two guards with different keys or transactions. Keep one of them."
            )
        if arrival.body is not None:
            arrival.rewind()
        return None

    async def _key_of(self, arrival: Arrival) -> str | None:
        guarded = self.policy.guards(arrival.head.method, "")
        return await self.policy.key_of(arrival) if guarded else None
