"""`Idempotency-Key` for Django, under WSGI or ASGI."""

import asyncio
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import django
from asgiref.sync import iscoroutinefunction, markcoroutinefunction, sync_to_async
from django.conf import settings
from django.contrib.auth import SESSION_KEY
from django.db import connections
from django.http import HttpRequest, HttpResponseBase
from django.utils.module_loading import import_string

from onceward.errors import ConfigurationError
from onceward.http.django_arrival import DjangoArrival, DjangoRecorder
from onceward.http.policy import HttpPolicy
from onceward.http.recording import CLAIMED
from onceward.instance import Onceward
from onceward.operations.backup import store_file
from onceward.waiting import run_blocking

__all__ = ["IdempotencyMiddleware", "signed_in_user"]


def signed_in_user(request: HttpRequest) -> str | None:
    """The default caller. With None, a key belongs to the credentials that first used it."""
    user: Any = getattr(request, "user", None)
    if user is None or not user.is_authenticated or user.pk is None:
        return None
    # The view may go by a token, as REST framework does, which need not be the session's user's.
    if "HTTP_AUTHORIZATION" in request.META and SESSION_KEY in getattr(request, "session", ()):
        return None
    return str(user.pk)


def _policy_from_settings() -> HttpPolicy:
    setting = getattr(settings, "ONCEWARD", {})
    if not isinstance(setting, dict):
        raise ConfigurationError('The ONCEWARD setting is a dict, such as {"url": "sqlite:///…"}.')
    options: dict[str, Any] = {name.lower(): value for name, value in setting.items()}
    options.setdefault("caller", signed_in_user)
    for name in ("once", "caller", "key", "fingerprint", "on_crash"):
        if isinstance(options.get(name), str) and "." in options[name]:
            options[name] = import_string(options[name])
    if "once" not in options:
        url = options.pop("url", None) or os.environ.get("ONCEWARD_URL")
        if not url:
            raise ConfigurationError(
                'Name the store in your settings: ONCEWARD = {"url": BASE_DIR / "onceward.db"}. '
                "Or set the environment variable ONCEWARD_URL."
            )
        options["once"] = Onceward(f"sqlite:///{url}" if isinstance(url, Path) else url)
    elif "url" in options:
        raise ConfigurationError('The ONCEWARD setting takes "url" or "once", not both.')
    policy = HttpPolicy(**options)
    if file := store_file(options["once"].store):
        _take_turns_on(file)
    return policy


def _take_turns_on(file: Path) -> None:
    """If Django uses the store's SQLite file too, have its transactions wait for the write lock.

    By default, one that reads and then writes fails at once if we have written in between.
    """
    for connection in connections.all():
        database = connection.settings_dict  # Shared with the connections of other threads.
        if (
            connection.vendor == "sqlite"
            and django.VERSION >= (5, 1)
            and os.path.realpath(database["NAME"]) == os.path.realpath(file)
            and "transaction_mode" not in database["OPTIONS"]
        ):
            database["OPTIONS"]["transaction_mode"] = "IMMEDIATE"
            vars(connection)["transaction_mode"] = "IMMEDIATE"  # It may be open already.


class IdempotencyMiddleware:
    """Runs each request once per key, and replays its reply to every retry.

    List it after `AuthenticationMiddleware`. Its options are the `ONCEWARD` setting.
    """

    sync_capable = True
    async_capable = True

    def __init__(self, get_response: Callable[[HttpRequest], Any]) -> None:
        self._get_response = get_response
        self._policy = _policy_from_settings()
        self._is_async = iscoroutinefunction(get_response)
        if self._is_async:
            markcoroutinefunction(self)

    def __call__(self, request: HttpRequest) -> Any:
        route = request.path_info
        if not self._policy.guards(request.method or "", route, request.path.removesuffix(route)):
            return self._get_response(request)
        recorder = DjangoRecorder(DjangoArrival(request, self._get_response))
        if self._is_async:
            keyed = self._policy.may_have_key(recorder.arrival)
            return self._outlast_client(recorder) if keyed else self._answer(recorder)
        # Not `run_blocking(self._answer(...))`: a view may run an event loop of its own.
        try:
            response = run_blocking(recorder.admit(self._policy))
            if response is None:
                with recorder.working():
                    response = self._get_response(request)
            return run_blocking(recorder.deliver(response))
        except BaseException as error:
            run_blocking(recorder.fail(error))
            raise

    def process_exception(self, request: HttpRequest, exception: Exception) -> None:
        """Django turns an exception into a response before it reaches us."""
        if recording := request.META.get(CLAIMED):
            recording.note(exception)

    async def _answer(self, recorder: DjangoRecorder) -> HttpResponseBase:
        try:
            response = await recorder.admit(self._policy)
            if response is None:
                with recorder.working():
                    response = await self._get_response(recorder.arrival.request)
            return await recorder.deliver(response)
        except BaseException as error:
            await recorder.fail(error)
            raise

    async def _outlast_client(self, recorder: DjangoRecorder) -> HttpResponseBase:
        """Django cancels a request whose client hangs up. Keyed work goes on to its outcome."""
        work = asyncio.create_task(self._answer(recorder))
        try:
            return await asyncio.shield(work)
        except asyncio.CancelledError:
            response = await work
            if recorder.async_stream:
                await recorder.async_stream.record()
            await sync_to_async(response.close)()
            raise
