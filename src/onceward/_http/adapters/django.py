"""`Idempotency-Key` for Django, under WSGI or ASGI."""

from collections.abc import Callable
from functools import partial
from typing import Any

from asgiref.sync import iscoroutinefunction, markcoroutinefunction
from django.http import HttpRequest

from onceward._http.adapters.django_arrival import DjangoArrival, DjangoRecorder
from onceward._http.adapters.django_settings import options_from_settings
from onceward._http.policy import HttpPolicy
from onceward._http.recording import CLAIMED


class IdempotencyMiddleware:
    """Runs each request once per key, and replays its reply to every retry.

    List it after `AuthenticationMiddleware`. Its options are the `ONCEWARD` setting.
    """

    sync_capable = True
    async_capable = True

    def __init__(self, get_response: Callable[[HttpRequest], Any]) -> None:
        self._get_response = get_response
        self._policy = HttpPolicy(**options_from_settings())
        self._is_async = iscoroutinefunction(get_response)
        if self._is_async:
            markcoroutinefunction(self)

    def __call__(self, request: HttpRequest) -> Any:
        route = request.path_info
        if not self._policy.guards(request.method or "", route, request.path.removesuffix(route)):
            return self._get_response(request)
        recorder = DjangoRecorder(DjangoArrival(request, self._get_response))
        answer = recorder.answer_async if self._is_async else recorder.answer
        return answer(self._policy, partial(self._get_response, request))

    def process_exception(self, request: HttpRequest, exception: Exception) -> None:
        """Django turns an exception into a response before it reaches us."""
        if recording := request.META.get(CLAIMED):
            recording.note(exception)
