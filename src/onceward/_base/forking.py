"""Lets objects with threads, locks or connections survive `fork`.

Python runs no hook when a host forks in C, as uWSGI does. So whatever is about to use such things
first calls `notice_fork`, which also notices that gevent has replaced the kind of lock.
"""

import os
import sys
import threading
import weakref
from collections.abc import Callable
from types import MethodType
from typing import Any, cast

Hook = Callable[[], None]

_in_child: dict[int, weakref.WeakMethod[Hook]] = {}
_process: tuple[int, object] | None = os.getpid(), threading.Lock
#: A lock for each process, since an inherited one may be held for ever.
_turns: dict[object, Any] = {}


def around_fork(
    *, in_child: Hook, before: Hook | None = None, in_parent: Hook | None = None
) -> None:
    """Call these bound methods at each fork, for as long as their object lives.

    After a fork in C only `in_child` is called, and it must not call `notice_fork`.
    """
    notice_fork()  # An earlier fork does not concern this object.
    reference = weakref.WeakMethod(in_child)
    _in_child[id(reference)] = reference
    owner = cast(MethodType, in_child).__self__
    weakref.finalize(owner, _in_child.pop, id(reference)).atexit = False
    if before and in_parent and hasattr(os, "register_at_fork"):
        os.register_at_fork(before=_weak(before), after_in_parent=_weak(in_parent))


def notice_fork() -> None:
    """Run the `in_child` hooks, if this process is a copy that has not run them yet."""
    global _process
    if (process := (os.getpid(), threading.Lock)) != _process:
        with _turns.setdefault(process, threading.Lock()):
            if process != _process:
                for reference in _in_child.copy().values():
                    if hook := reference():
                        hook()
                _process = process


def only_forks() -> bool:
    """Whether this is uWSGI's master. A thread's wait for the GIL could hang its children."""
    masterpid = getattr(sys.modules.get("uwsgi"), "masterpid", None)
    return masterpid is not None and masterpid() == os.getpid()


def _weak(method: Hook) -> Hook:
    reference = weakref.WeakMethod(method)

    def call() -> None:
        notice_fork()
        if alive := reference():
            alive()

    return call


def _after_in_child() -> None:
    global _process
    _process = None
    notice_fork()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_in_child)
