"""How endpoints are declared. `dispatch` serves them and `openapi` describes them."""

import logging
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

import msgspec

from onceward._apps.server.auth import by_bearer_token
from onceward._apps.server.call import Call
from onceward._base import jsontext
from onceward._base.errors import InvalidInput, OncewardError
from onceward._core.instance import internals
from onceward._core.keys.outcome import Outcome
from onceward._core.keys.transactional import Work
from onceward._core.tokens import Access, Scope
from onceward._http.replies import crash_reply, error_reply, json_reply
from onceward._store.contract import Transaction

log = logging.getLogger(__name__)

T = TypeVar("T")

#: Gives the reply, or the work to do. A POST gives work, so that its key can commit with it.
Handler = Callable[[Call], Awaitable[Work[Any] | Outcome]]
#: Says who is calling, or raises `Unauthorized`.
Authenticator = Callable[[Call], Awaitable[Access]]
#: The scope that an endpoint needs, or several, any of which will do.
Scopes = Scope | tuple[Scope, ...]
#: Runs in a transaction on a store thread, and gives the reply's JSON.
Plain = Callable[[Call, Transaction, T], object]


@dataclass(frozen=True)
class Endpoint:
    method: str
    path: str
    handler: Handler
    name: str
    summary: str
    #: The type of a POST's body or a GET's query.
    takes: Any
    authenticate: Authenticator
    #: A token needs one of these.
    scopes: tuple[Scope, ...]


class Api:
    """The endpoints of one module. A handler's docstring is its summary.

    One that declares no `scope` is closed to all but `admin`.
    """

    def __init__(self) -> None:
        self.endpoints: list[Endpoint] = []

    def route(
        self,
        method: str,
        path: str,
        takes: Any = None,
        authenticate: Authenticator = by_bearer_token,
        *,
        scope: Scopes = "admin",
    ) -> Callable[[Handler], Handler]:
        def register(handler: Handler) -> Handler:
            self._add(method, path, handler, handler, takes, authenticate, scope)
            return handler

        return register

    def post(
        self, path: str, takes: type[T], *, writes: bool = True, scope: Scopes = "admin"
    ) -> Callable[[Plain[T]], Plain[T]]:
        reader = jsontext.Reader(takes)

        def register(plain: Plain[T]) -> Plain[T]:
            async def handler(call: Call) -> Work[Any] | Outcome:
                work = _bound(plain, call, await call.digest(reader.parse))
                if writes or call.head.key() is not None:
                    return Work(internals(call.once).store.write_command, work, render)
                return render(await internals(call.once).store.read(work))

            self._add("POST", path, handler, plain, takes, by_bearer_token, scope)
            return plain

        return register

    def get(
        self, path: str, takes: type[T], *, scope: Scopes = "admin"
    ) -> Callable[[Plain[T]], Plain[T]]:
        def register(plain: Plain[T]) -> Plain[T]:
            async def handler(call: Call) -> Outcome:
                return render(
                    await internals(call.once).store.read(
                        _bound(plain, call, query_of(call, takes))
                    )
                )

            self._add("GET", path, handler, plain, takes, by_bearer_token, scope)
            return plain

        return register

    def _add(
        self,
        method: str,
        path: str,
        handler: Handler,
        declared: Callable[..., object],
        takes: Any,
        authenticate: Authenticator,
        scope: Scopes,
    ) -> None:
        name, summary = declared.__name__, declared.__doc__ or ""
        scopes = (scope,) if isinstance(scope, str) else scope
        self.endpoints.append(
            Endpoint(method, path, handler, name, summary, takes, authenticate, scopes)
        )


class NoQuery(msgspec.Struct):
    pass


def query_of(call: Call, shape: type[T]) -> T:
    """Read the query as a struct. A repeated name counts as its values joined by commas."""
    fields = {name: ",".join(call.query.getlist(name)) for name in call.query}
    try:
        return msgspec.convert(fields, shape, strict=False)
    except msgspec.ValidationError as error:
        raise InvalidInput(f"The query is not valid: {error}.") from None


def render(result: object) -> Outcome:
    """The reply to a handler's result, or to the exception that it ended in."""
    if isinstance(result, Outcome):
        return result
    if isinstance(result, OncewardError):
        return error_reply(result)
    if isinstance(result, Exception):
        log.error("A request failed", exc_info=result)
        return crash_reply()
    return json_reply(200, result)


def _bound(plain: Plain[T], call: Call, taken: T) -> Callable[[Transaction], object]:
    return partial(_run, plain, call, taken)


def _run(plain: Plain[T], call: Call, taken: T, tx: Transaction) -> Outcome:
    # Encoding here means that a reply which cannot be written undoes its work.
    return json_reply(200, plain(call, tx, taken))
