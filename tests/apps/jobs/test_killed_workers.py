"""Real worker processes, killed and stopped in mid-job."""

import random
import signal
import time
from collections import Counter
from contextlib import ExitStack, closing

from tests.support.processes import eventually, python
from tests.support.pubsub import Application

MODULE = """
import os, time
from onceward import Onceward
from onceward.jobs import current_job

repository = Onceward().jobs.repository("torture")
effects = os.open("effects", os.O_WRONLY | os.O_APPEND | os.O_CREAT)

@repository.job("charge")
def charge(payload):
    os.write(effects, f"{current_job().id}\\n".encode())
    if payload.get("fatal"):
        os._exit(1)
    if "seconds" in payload:
        time.sleep(payload["seconds"])
    while payload.get("held") and not os.path.exists("released"):
        time.sleep(0.01)
"""
REQUESTS, KILLS, CONCURRENCY = 2000, 6, 4


def worker(folder, url, *options):
    (folder / "app.py").write_text(MODULE)
    (folder / "effects").touch()
    return python(
        "-m", "onceward", "worker", "app:repository", "--store", url, *options, cwd=folder
    )


def effects(folder):
    return (folder / "effects").read_text().split()


def test_random_kills_repeat_no_handler_and_lose_no_response(once, url, clock, names, tmp_path):
    chance = random.Random(3)
    ids = [f"r{n}" for n in range(REQUESTS)]
    options = ["--pubsub-project", names.project, "--concurrency", CONCURRENCY]
    options += ["--lease-seconds", 10]
    with ExitStack() as stack:
        app = stack.enter_context(closing(Application(names, "torture", ["charge"], 3)))
        workers = [stack.enter_context(worker(tmp_path, url, *options)) for _ in range(2)]
        copies = chance.sample(ids * 3, 3 * REQUESTS)
        share = len(copies) // KILLS
        for kill in range(KILLS):
            victim = chance.randrange(2)
            eventually(lambda: "Running" in workers[victim].output, 90)  # noqa: B023
            before = len(effects(tmp_path))
            for id in copies[kill * share :][:share]:
                sent = app.publish("charge", id, {"payload": {"seconds": 0.01}})
            sent.result()
            eventually(lambda: len(effects(tmp_path)) > before)  # noqa: B023
            time.sleep(chance.uniform(0, 0.1))
            workers[victim].kill()
            workers[victim] = stack.enter_context(worker(tmp_path, url, *options))

        finals = {}

        def all_answered():
            for attributes, body in app.pull():
                assert "modigieJobDiscardReasonType" not in attributes
                assert finals.setdefault(body["id"], body) == body
            if once.jobs.depth().queued == 0:
                clock.advance(5)  # Towards the end of the dead workers' leases.
            return len(finals) == REQUESTS

        eventually(all_answered, 200)

    runs = Counter(effects(tmp_path))
    statuses = Counter(body["status"] for body in finals.values())
    assert len(once.jobs.list(limit=10_000)) == REQUESTS
    assert max(runs.values()) == 1
    assert all(runs[id] for id, body in finals.items() if body["status"] == "completed")
    assert set(statuses) == {"completed", "failed"}
    # A kill costs what was running, and the clock's jumps may cost as much again.
    assert statuses["failed"] <= 2 * KILLS * CONCURRENCY


def test_a_crash_among_very_short_jobs_fails_only_its_own(once, url, clock, tmp_path):
    repository = once.jobs.repository("torture")
    repository.submit_many([("charge", f"r{n}", {"fatal": n == 150}) for n in range(450)])
    with worker(tmp_path, url, "--concurrency", 1, "--lease-seconds", 2) as process:
        assert process.popen.wait(90) == 1
    clock.advance(30)
    with worker(tmp_path, url):
        eventually(lambda: len(repository.responses().items) == 450, 90)
    assert [job.id for job in once.jobs.list(status="failed")] == ["r150"]
    assert max(Counter(effects(tmp_path)).values()) == 1


def test_sigterm_finishes_the_running_job_and_takes_no_other(once, url, tmp_path):
    repository = once.jobs.repository("torture")
    repository.submit_many([("charge", id, {"seconds": 0, "held": True}) for id in "ab"])
    with worker(tmp_path, url, "--concurrency", 1) as process:
        eventually(lambda: effects(tmp_path), 90)
        process.signal(signal.SIGTERM)
        eventually(lambda: "Stopping" in process.output)
        (tmp_path / "released").touch()
        assert process.popen.wait(30) == 0
    assert [repository.get(id).status for id in "ab"] == ["completed", "enqueued"]
