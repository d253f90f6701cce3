import json
import os
import subprocess
import sys
from pathlib import Path

from onceward import Onceward
from onceward.jobs import Message

EXAMPLE = "examples.my_synth_1:repository"


def test_an_operator_lists_shows_cancels_and_resends(cli, sqlite_url):
    with Onceward(sqlite_url) as once:
        first = once.jobs.repository("first")
        first.submit("t", "r1", {"note": "\x1b[2J\x9b"})
        first.receive("t", [Message(b"", {"modigieJobRequestId": "\x1b[2J"})])
        once.jobs.repository("second").submit("t", "r1", {})

        def jobs(*arguments):
            return cli("jobs", *arguments, "--store", sqlite_url)

        assert "first, second. Name the repository too" in jobs("show", "r1").stderr
        assert "has no job 'r2'" in jobs("show", "r2").stderr
        shown = jobs("show", "repositories/first/jobs/r1").stdout + jobs("discards").stdout
        assert "enqueued" in shown
        assert "InvalidJobIdError" in shown
        assert not {"\x1b", "\x9b"} & set(shown)

        target = ("r1", "--repository", "first", "--why", "test")
        assert "no final response yet" in jobs("resend", *target).stderr
        assert json.loads(jobs("cancel", *target, "--json").stdout)["status"] == "canceled"
        assert jobs("resend", *target).returncode == 0
        assert [r.job.status for r in first.responses().items if r.job] == ["canceled"] * 2

        _, row = jobs("list", "--status", "canceled").stdout.splitlines()
        assert row.split()[:4] == ["r1", "first", "t", "canceled"]
        assert len(json.loads(jobs("list", "--json").stdout)) == 2


def test_setup_creates_the_topics(cli, names):
    done = cli("pubsub", "setup", EXAMPLE, "--pubsub-project", names.project)
    assert done.returncode == 0, done.stderr
    assert "/topics/onceward.my-synth-1.enrichMobile.requests" in done.stdout
    assert "/subscriptions/onceward.my-synth-1.responses" in done.stdout


def test_a_command_that_cannot_work_says_why(cli, tmp_path):
    (tmp_path / "app.py").write_text(
        "from onceward import Onceward\n"
        "repository = Onceward('sqlite:///own.db').jobs.repository('r')\n"
        "encrypted = Onceward(encryption_keys=['k' * 32]).jobs.repository('r')\n"
    )
    causes = {
        ("serve", "--jobs", "app:encrypted"): "other encryption keys",
        ("worker", "app.py"): "MODULE:ATTR",
        ("worker", "nowhere:repository"): "no module nowhere",
        ("worker", "app:Onceward"): "not a repository",
        ("worker", "app:repository"): "no handlers",
        ("serve", "--jobs", "app:repository"): "own.db, but the command's store is",
        ("serve", "--push-audience", "a"): "Give both",
    }
    for arguments, cause in causes.items():
        done = cli(*arguments, cwd=tmp_path)
        assert (done.returncode, cause in done.stderr) == (1, True), done.stderr
        assert "Traceback" not in done.stderr


def test_the_example_runs_twice(tmp_path, sqlite_url):
    command = [sys.executable, Path(__file__).parents[3] / "examples/my_synth_1.py"]
    env = os.environ | {"ONCEWARD_URL": sqlite_url}
    for outcome in ("new", "replayed"):
        output = subprocess.check_output(command, cwd=tmp_path, env=env, text=True)
        assert f"First request: {outcome}" in output
        assert "personA_enrichMobile_1 is completed" in output
        assert "DuplicateJobIdError" in output
