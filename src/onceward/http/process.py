"""Settings for a process that we own, and would not impose on a user's."""

import gc


def calm_garbage_collector() -> None:
    """Requests make few cycles, but many objects that live across a commit.

    By default the collector walks those again and again, and now and then every module too.
    """
    gc.freeze()
    gc.set_threshold(50_000)
