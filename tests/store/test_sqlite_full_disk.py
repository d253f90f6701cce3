"""A write that fails on SQLite leaves no transaction open, in which later ones seem to commit."""

from tests.support.processes import python

PROGRAM = """
import resource, sys
from onceward import Onceward, StoreUnavailable

once, runs = Onceward(sys.argv[1]), []
usual = resource.getrlimit(resource.RLIMIT_FSIZE)
pay = once.idempotent("pay", key=str)(lambda key: runs.append(key))


@once.idempotent("checkout", key=str, on_crash="resume")
def checkout(key):
    once.step("reserve")(lambda: None)()
    resource.setrlimit(resource.RLIMIT_FSIZE, (0, usual[1]))


checkout("c")
try:
    pay("p")
except StoreUnavailable:
    pass
resource.setrlimit(resource.RLIMIT_FSIZE, usual)
assert runs == [], "It ran with no claim on disk."
once.close()
assert [key.state for key in once.keys.list("done")] == ["done"]
"""


def test_nothing_runs_after_the_disk_has_filled_at_the_end_of_steps(sqlite_url):
    with python("-c", PROGRAM, sqlite_url) as program:
        assert program.popen.wait(120) == 0, program.output
