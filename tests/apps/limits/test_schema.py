"""schemathesis over /openapi.json. ONCEWARD_FUZZ_EXAMPLES and ONCEWARD_FUZZ_SEED widen the run."""

import os
import subprocess
import sys

import httpx
import pytest

from tests.apps.limits.world import populate
from tests.support.metronome import http_at
from tests.support.processes import TOKEN, serve

EXAMPLES = os.environ.get("ONCEWARD_FUZZ_EXAMPLES")
SEED = os.environ.get("ONCEWARD_FUZZ_SEED", "1")

#: Made-up ids would all end in 404, so most are swapped for real ones. No request may wait.
HOOKS = """
import zlib
import schemathesis

IDS = {ids!r}

@schemathesis.hook
def before_call(context, case, kwargs):
    if "wait" in (case.query or ()):
        case.query["wait"] = 0
    if zlib.crc32(repr((case.body, case.path_parameters)).encode()) % 4:
        for part in (case.path_parameters, case.body):
            if isinstance(part, dict):
                names = part.keys() & IDS.keys()
                if part is case.body:
                    names &= {{"customer_id", "contract_id", "alert_id"}}
                part.update({{name: IDS[name] for name in names}})
    if "Idempotency-Key" in (case.headers or ()) and len(case.headers["Idempotency-Key"]) < 200:
        case.headers["Idempotency-Key"] += case.id
"""


@pytest.mark.timeout(3600 if EXAMPLES else 300)
def test_no_request_gives_a_500(once, url, tmp_path):
    with serve(url) as server, http_at(server.address, TOKEN) as http:
        (tmp_path / "hooks.py").write_text(HOOKS.format(ids=populate(once, http, "fuzz")))
        run = subprocess.run(
            [
                *(sys.executable, "-m", "schemathesis.cli", "run"),
                *(f"{server.address}/openapi.json", "--url", server.address),
                *("--header", f"Authorization: Bearer {TOKEN}", "--checks", "not_a_server_error"),
                *("--phases", "coverage,fuzzing" if EXAMPLES else "fuzzing", "--seed", SEED),
                *("--max-examples", EXAMPLES or "4", "--suppress-health-check", "all"),
                *("--generation-database", "none", "--no-color", "--no-shrink"),
            ],
            env=os.environ | {"SCHEMATHESIS_HOOKS": "hooks", "PYTHONPATH": str(tmp_path)},
            cwd=tmp_path,
            capture_output=True,
            text=True,
        )
        print(run.stdout)
        assert run.returncode == 0, run.stderr + server.output
        paths = httpx.get(f"{server.address}/openapi.json").json()["paths"]
        assert f"Tested: {sum(map(len, paths.values()))}\n" in run.stdout
        assert "Traceback" not in server.output, server.output
