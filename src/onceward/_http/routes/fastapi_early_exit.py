"""The reply of a FastAPI that closes `yield` dependencies before it sends anything.

Releases before 0.118 do, and by then the application's connection may be back in its pool. So we
must commit from inside our own dependency, to which FastAPI shows no reply. This file alone looks
for it in FastAPI's frame, and only in those releases, which no longer change.
"""

import inspect

import fastapi
from starlette.responses import Response

_EXITS_EARLY = [int(number) for number in fastapi.__version__.split(".")[:2]] < [0, 118]


def unsent_response() -> Response | None:
    """Call it as a dependency closes, before awaiting anything."""
    frame = inspect.currentframe() if _EXITS_EARLY else None
    while frame:
        if frame.f_globals.get("__name__") == "fastapi.routing" and frame.f_code.co_name == "app":
            response: Response | None = frame.f_locals.get("response")
            return response
        frame = frame.f_back
    return None
