from onceward._core.instance import internals

"""So that a test lets the first attempt end only once its duplicates are really waiting."""


def waiting_duplicates(once):
    """How many calls in this process have found their key running, and are waiting for it."""
    return sum(map(len, list(internals(once).engine._waiters.values())))
