"""Starts one worker process, with settings that we would not impose on a user's."""

import ctypes
import gc
import os
import pkgutil
import platform

from starlette.types import ASGIApp

from onceward._apps.runtime.connection import watched
from onceward._apps.runtime.listening import FACTORY_VARIABLE

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


def application() -> ASGIApp:
    _return_large_blocks_at_once()
    app = pkgutil.resolve_name(os.environ[FACTORY_VARIABLE])()
    _calm_garbage_collector()
    return watched(app)


def _return_large_blocks_at_once() -> None:
    """By itself, glibc keeps freed blocks of up to 32 MB for each thread that has used them."""
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_THRESHOLD, 2 * 1024 * 1024)
        mallopt(_M_TRIM_THRESHOLD, 4 * 1024 * 1024)


def _calm_garbage_collector() -> None:
    """Requests make few cycles, but many objects that live across a commit.

    By default the collector walks those again and again, and now and then every module too.
    """
    gc.freeze()
    gc.set_threshold(50_000)
