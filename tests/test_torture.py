"""A short fault run on each store, and proof that its checker can fail."""

import asyncio
import sys

import pytest

from torture.run import run

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="The faults need Linux.")


@pytest.mark.parametrize(
    ("store", "faults", "kinds"),
    [
        ("sqlite", 10, 7),
        ("postgres", 15, 10),
        ("redis", 15, 10),
        ("citus", 20, 12),
        ("postgres-standby", 5, 3),
        ("redis-cluster", 5, 3),
    ],
)
def test_the_guarantee_survives_every_kind_of_fault(store, faults, kinds):
    report = asyncio.run(run(store, operations=5000, faults=faults, seed=1))
    assert not report.violations, str(report)
    assert len(report.faults) == kinds
    assert all(report.history.operations.values())


@pytest.mark.parametrize(
    ("sabotage", "violation"),
    [
        ("forget-event-ids", "an event was stored twice"),
        (
            "keep-cancelled-claims",
            "a key is unknown though its work never began and its process lived",
        ),
    ],
)
def test_the_checker_catches_a_broken_product(sabotage, violation):
    report = asyncio.run(run("sqlite", operations=3000, faults=0, seed=1, sabotage=sabotage))
    assert list(report.violations) == [violation]
