"""Whether an application may still commit, or fail to, once it has sent its reply.

No framework says so in public. This file alone looks inside them, and whatever it does not
recognise counts as clean-up, which costs a little time and never gives a wrong answer.
"""

from collections.abc import Iterable, Mapping
from types import GeneratorType
from typing import Any

#: Where FastAPI keeps the exits of `yield` dependencies that follow the reply.
_EXIT_STACKS = ("fastapi_inner_astack", "fastapi_astack")
#: An `@app.middleware("http")` function runs the application in another task, out of our sight.
_OWN_TASK = "starlette.middleware.base"


def is_plain_stack(app: Any) -> bool:
    """Whether only Starlette's and FastAPI's own parts stand between here and their router."""
    while _is_frameworks(app):
        if hasattr(app, "user_middleware"):
            return all(_is_frameworks(middleware.cls) for middleware in app.user_middleware)
        if hasattr(app, "routes"):
            return True
        app = getattr(app, "app", None)
    return False


def asgi_may_clean_up(scope: Mapping[str, Any], root_path: str) -> bool:
    """For a plain stack. A changed `root_path` shows a mounted application, with its own."""
    route = getattr(scope.get("route"), "app", None)
    if scope.get("root_path", "") != root_path or not _is_frameworks(route):
        return True
    for name in _EXIT_STACKS:
        if name in scope and getattr(scope[name], "_exit_callbacks", True):
            return True
    return False


def wsgi_may_clean_up(chunks: Iterable[bytes]) -> bool:
    """Whether `close`, on an iterable that has run out, may do anything of the application's."""
    return _may_clean_up(chunks) if hasattr(chunks, "close") else False


def _may_clean_up(closable: Any) -> bool:
    module = type(closable).__module__
    if isinstance(closable, GeneratorType) or module.startswith("django.http."):
        return False  # Django hides what its closers raise.
    if module == "werkzeug.wsgi" and hasattr(closable, "_callbacks"):
        return any(_may_clean_up(getattr(close, "__self__", None)) for close in closable._callbacks)
    return bool(getattr(closable, "_on_close", True)) or wsgi_may_clean_up(closable.response)


def _is_frameworks(part: object) -> bool:
    module = getattr(part, "__module__", "")
    return module.startswith(("starlette.", "fastapi.")) and module != _OWN_TASK
