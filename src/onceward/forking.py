"""Hooks that let objects with threads or connections survive `fork`."""

import os
import weakref
from collections.abc import Callable

Hook = Callable[[], None]


def around_fork(
    *, in_child: Hook, before: Hook | None = None, in_parent: Hook | None = None
) -> None:
    """Call these bound methods at each fork, for as long as their object lives."""
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(
            before=_weak(before), after_in_parent=_weak(in_parent), after_in_child=_weak(in_child)
        )


def _weak(method: Hook | None) -> Hook:
    reference = method and weakref.WeakMethod(method)

    def call() -> None:
        if reference and (alive := reference()):
            alive()

    return call
