"""The way of one request: admit, authenticate, validate, then run under its key."""

import logging
from typing import Any

from starlette.requests import ClientDisconnect
from starlette.types import Receive, Scope, Send

from onceward._apps.server.admission import Admission
from onceward._apps.server.api import Endpoint
from onceward._apps.server.call import Call
from onceward._apps.server.settings import Settings
from onceward._base.errors import OncewardError
from onceward._core.instance import Onceward, internals
from onceward._core.keys.details import Details
from onceward._core.keys.outcome import Outcome
from onceward._core.keys.policy import KeyPolicy
from onceward._core.keys.request import KeyRequest
from onceward._core.keys.transactional import Work, run_once
from onceward._http.asgi_io import send_reply
from onceward._http.replies import error_fields, error_reply, fit_to_show, json_reply, replay

log = logging.getLogger(__name__)

_UNRECORDED_FAILURE = json_reply(
    500, error_fields(500, OncewardError.code, "The server failed. Its log has the cause.")
)


class Dispatcher:
    """The ASGI application behind one endpoint."""

    def __init__(
        self, endpoint: Endpoint, once: Onceward, settings: Settings, admission: Admission
    ) -> None:
        self._endpoint = endpoint
        self._once = once
        self._settings = settings
        self._admission = admission
        self._policy = KeyPolicy(retention=settings.key_retention_hours * 3600)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        admission = self._admission
        call = Call(scope, receive, self._once, self._settings, admission)
        admission.requests += 1
        try:
            admission.check()
            reply = await self._answer(call)
        except OncewardError as error:
            reply = error_reply(fit_to_show(error))
        except ClientDisconnect:
            return
        except Exception:
            log.exception("A request failed")
            reply = _UNRECORDED_FAILURE
        finally:
            admission.requests -= 1
            call.release()
        await send_reply(send, reply)

    async def _answer(self, call: Call) -> Outcome:
        access = await self._endpoint.authenticate(call)
        access.require(*self._endpoint.scopes)  # Before any key is looked at, and so any replay.
        call.actor = access.name
        once = call.once = self._once.org(access.org)
        work = await self._endpoint.handler(call)
        if isinstance(work, Outcome):
            return work
        if (key := call.head.key()) is None:
            result = await internals(once).store.submit(work.command, work.item, work.rows)
            return _committed(work, result, work.render(result))
        details = Details(method=self._endpoint.method, path=self._endpoint.path)
        request = KeyRequest(("server", "", key), await call.fingerprint(), details=details)
        ran = await run_once(
            internals(once).engine, internals(once).store, request, self._policy, work
        )
        return (
            replay(ran) if isinstance(ran, Outcome) else _committed(work, ran.result, ran.outcome)
        )


def _committed(work: Work[Any], result: object, reply: Outcome) -> Outcome:
    if work.committed and not isinstance(result, Exception):
        work.committed(result)
    return reply
