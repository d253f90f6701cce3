"""Bytes from the kernel each time, since forks and snapshots copy whatever a process remembers."""

import os
from collections.abc import Callable

#: `urandom` lets go of the GIL, which is slow to come back while another thread is busy.
random_bytes: Callable[[int], bytes] = getattr(os, "getrandom", os.urandom)
