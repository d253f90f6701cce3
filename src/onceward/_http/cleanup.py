"""Whether an application may still commit, or fail to, once it has sent its reply.

No framework says so in public. This file alone looks inside them, and whatever it does not
recognise counts as clean-up, which costs a little time and never gives a wrong answer.
"""

from collections.abc import Mapping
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


def wsgi_may_clean_up(chunks: Any) -> bool:
    """Whether `close`, on an iterable that has run out, may do anything of the application's."""
    if not hasattr(chunks, "close") or isinstance(chunks, GeneratorType):
        return False
    module = type(chunks).__module__
    if module == "werkzeug.wsgi" and hasattr(chunks, "_callbacks"):
        for close in chunks._callbacks:
            owner = getattr(close, "__self__", None)
            if not hasattr(owner, "close") or wsgi_may_clean_up(owner):
                return True
        return False
    if module.startswith("django.http."):  # Django hides what its closers raise.
        return False
    return bool(getattr(chunks, "_on_close", True)) or wsgi_may_clean_up(chunks.response)


def _is_frameworks(part: object) -> bool:
    module = getattr(part, "__module__", "")
    return module.startswith(("starlette.", "fastapi.")) and module != _OWN_TASK
