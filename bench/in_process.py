"""Work that is timed with no HTTP, by a subject that calls a library."""

import json
from functools import partial
from typing import Any

from bench.rows import US, Contender, Sample
from bench.stage import Stage, StoreChoice, start


def contender(
    subject: str,
    kind: StoreChoice,
    name: str = US,
    group: str = US,
    is_peer: bool = False,
    **options: Any,
) -> Contender:
    return Contender(name, partial(measure, subject, kind, options, is_peer), group, is_peer)


def measure(
    subject: str,
    kind: StoreChoice,
    options: dict[str, Any],
    is_peer: bool,
    stage: Stage,
    spare_seconds: float = 120,
) -> Sample:
    """The spare time is for filling the store, warming up and checking."""
    with stage.store(kind) as store:
        spec = {"subject": subject, "options": options, "seconds": stage.seconds}
        spec |= {"url": store.url, "store_pid": store.pid}
        with start("call", spec, is_peer=is_peer) as process:
            if process.popen.wait(stage.seconds + spare_seconds):
                raise RuntimeError(process.output[-2000:].strip())
            return json.loads(process.output.rpartition("RESULT ")[2].splitlines()[0])
