"""A guarded task in a real Celery worker with forked children, over a broker of files."""

import runpy

from tests.core.functions.children import Effects
from tests.support.processes import eventually, python

TASKS = """
import pathlib
from celery import Celery
from celery.exceptions import Retry
from onceward import InProgress, Onceward, current
from tests.core.functions.children import Effects

here = pathlib.Path(__file__).parent
folders = {name: str(here / "queue") for name in ("data_folder_in", "data_folder_out")}
app = Celery("tasks", broker="filesystem://")
app.conf.broker_transport_options = {
    **folders, "control_folder": str(here / "control"), "polling_interval": 0.05
}
app.conf.worker_enable_remote_control = False
once = Onceward(f"sqlite:///{here}/onceward.db")
effects = Effects(here / "effects")


class Reporting(app.Task):
    def on_success(self, result, *rest):
        Effects(here / "results").add(result)


@app.task(name="charge", bind=True, base=Reporting, autoretry_for=(InProgress,))
@once.idempotent("charge", key=lambda order: order, retry_on=Retry)
def charge(self, order: str, amount: int) -> str:
    if order == "busy" and not self.request.retries:
        raise self.retry(countdown=0)
    effects.add(current().key)
    return f"{order} {amount} by {self.request.id}"
"""


def test_a_task_sent_many_times_runs_once(tmp_path, pytestconfig):
    (tmp_path / "queue").mkdir()
    (tmp_path / "tasks.py").write_text(TASKS)
    tasks = runpy.run_path(str(tmp_path / "tasks.py"))
    for order in ("o1", "o1", "o1", "o2", "o1", "busy"):
        tasks["charge"].delay(order, amount=5)
    results = Effects(tmp_path / "results")
    command = ["-m", "celery", "-A", "tasks", "worker", "--pool=prefork", "--concurrency=2"]
    with python(*command, cwd=tmp_path, env={"PYTHONPATH": str(pytestconfig.rootpath)}) as worker:
        eventually(lambda: len(results.all) == 6 or worker.popen.poll() is not None, 90)
        assert len(results.all) == 6, worker.output
    assert len(set(results.all)) == 3
    assert sorted(tasks["effects"].all) == ["busy", "o1", "o2"]
