"""`Idempotency-Key` for single FastAPI routes, as a dependency."""

import inspect
from collections.abc import AsyncIterator, Callable
from typing import Any, Unpack

from fastapi import Depends, FastAPI, Request
from starlette.middleware import Middleware

from onceward._base.errors import ConfigurationError
from onceward._core.instance import Onceward
from onceward._http.options import HttpOptions
from onceward._http.routes.fastapi_openapi import describe_guards, key_parameter
from onceward._http.routes.fastapi_request import ROUTED, RoutedRequest, RouteSupport
from onceward._http.routes.guard import RouteGuard, check_own_options

Dependency = Callable[..., Any]

_IDENTITY = "onceward.identity"


class Idempotency:
    """Makes guards for routes. Its options are the middleware's, and are the guards' defaults.

    `caller` is a dependency of your own that authenticates the request and gives its user's id.
    It runs before any replay. `key`, `fingerprint` and `on_crash` get a `Request`.
    """

    def __init__(self, once: Onceward, **options: Unpack[HttpOptions]) -> None:
        check_own_options(options, transactional=False)
        RouteGuard(once, transactional=False, **options)  # So that a mistake shows on this line.
        self._once = once
        self._defaults = options
        self._guards: list[RouteGuard] = []

    def install(self, app: FastAPI) -> None:
        """Let this object's guards see the application's replies. Call it before the app starts."""
        middlewares: list[Any] = app.user_middleware
        for installed in middlewares:
            if installed.cls is RouteSupport:
                installed.kwargs["guards"].append(self._guards)
                return
        if app.middleware_stack is not None:
            raise ConfigurationError("Call install(app) before the application starts.")
        # The last is innermost, so all others treat a replay as they did the first reply.
        middlewares.append(Middleware(RouteSupport, guards=[self._guards]))
        describe_guards(app)

    def __call__(
        self, *, transaction: Dependency | None = None, **options: Unpack[HttpOptions]
    ) -> Dependency:
        """A guard, to put in `Depends`.

        `transaction` is your dependency that gives a SQLAlchemy session or connection, or a psycopg
        connection. The guard gives that same object, and commits the key, its rows and the reply
        together.
        """
        transactional = transaction is not None
        if transactional and (not callable(transaction) or hasattr(transaction, "begin")):
            raise ConfigurationError(
                "transaction takes the dependency that gives your session, such as get_session."
            )
        check_own_options(options, transactional=transactional)
        chosen: dict[str, Any] = {**self._defaults, **options}
        if caller := chosen.get("caller"):
            chosen["caller"] = lambda request: request.scope[_IDENTITY]
        guard = RouteGuard(self._once, transactional=transactional, **chosen)
        self._guards.append(guard)
        checked_routes: set[int] = set()

        async def admit(request: Request, identity: object = None, **_: object) -> None:
            if guard.covers(request.method):
                await self._routed(request, identity).admit(guard)

        async def in_transaction(
            request: Request, connection: object, identity: object = None, **_: object
        ) -> AsyncIterator[object]:
            if not guard.covers(request.method):
                yield connection
                return
            if id(route := request.scope["route"]) not in checked_routes:
                _refuse_second_session(route.dependant, transaction)
                checked_routes.add(id(route))
            async with self._routed(request, identity).transaction(guard, connection):
                yield connection

        # A plain dependency, so that no `scope=` of the user's can end ours before the reply.
        async def give_connection(connection: object = Depends(in_transaction)) -> object:
            return connection

        dependency: Any = in_transaction if transactional else admit
        dependency.__signature__ = _signature(
            identity=caller and Depends(_as_dependency(caller)),
            connection=transaction and Depends(transaction),
            idempotency_key=key_parameter(guard),
        )
        return give_connection if transactional else admit

    def _routed(self, request: Request, identity: object) -> RoutedRequest:
        routed: RoutedRequest | None = request.scope.get(ROUTED)
        if routed is None or not any(guards is self._guards for guards in routed.installed):
            raise ConfigurationError("This route's guard needs idempotent.install(app).")
        request.scope[_IDENTITY] = identity
        return routed


def _refuse_second_session(dependant: Any, get_session: object) -> None:
    for each in dependant.dependencies:
        is_apart = not each.use_cache or getattr(each, "scope", None) == "function"
        if each.call == get_session and is_apart:
            raise ConfigurationError(
                'This route also depends on its session with scope="function" or use_cache=False. '
                "That is a second session, whose rows cannot commit with the key. Remove that "
                "argument here: transaction= commits before the reply in any case."
            )
        _refuse_second_session(each, get_session)


def _as_dependency(caller: Dependency) -> Dependency:
    """FastAPI would look for the argument of `lambda request: ...` in the query."""
    parameters = list(inspect.signature(caller).parameters.values())
    if [(p.name, p.annotation, p.default) for p in parameters] != [
        ("request", *[inspect.Parameter.empty] * 2)
    ]:
        return caller

    async def of_request(request: Request) -> object:
        identity = caller(request)
        return await identity if inspect.isawaitable(identity) else identity

    return of_request


def _signature(**defaults: object) -> inspect.Signature:
    """What FastAPI must supply. Each parameter costs time, so those not in use are left out."""
    kind = inspect.Parameter.KEYWORD_ONLY
    parameters = [inspect.Parameter("request", kind, annotation=Request)]
    for name, default in defaults.items():
        if default is not None:
            parameters.append(inspect.Parameter(name, kind, default=default, annotation=str))
    return inspect.Signature(parameters)
