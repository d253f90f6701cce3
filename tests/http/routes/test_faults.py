"""A request under `transaction=` takes effect once, whatever stops it."""

import socket
from contextlib import closing
from itertools import count

import django
import httpx
import pytest

from tests.http.checks import assert_refused, assert_replays, replayed
from tests.http.routes import ledger
from tests.http.routes.sites import ONE_OF_EACH, only
from tests.support.processes import python
from tests.test_docs import ROOT

EVERY_DRIVER = [*ONE_OF_EACH, "fastapi-async_psycopg_transaction", "django-atomic_requests"]
DJANGO_POOL = {"OPTIONS": {"pool": {"min_size": 2, "max_size": 2}}}


@only(*EVERY_DRIVER)
def test_a_kill_at_every_point_leaves_one_row_and_a_reply_that_matches(site, http):
    def retry(point):
        reply = site.post(script, key=str(point))
        assert (reply.status_code, site.amounts) == (201, list(range(1, point + 1)))
        assert reply.text == site.rows[point]
        return reply

    were_replayed = []
    with socket.create_server(("127.0.0.1", 0)) as listener:
        address = "http://{}:{}/ledger".format(*listener.getsockname())
        words = "-m", "tests.http.routes.dying", site.name, site.shop.url, listener.fileno()
        with python(*words, pass_fds=[listener.fileno()], cwd=ROOT):
            for point in count(1):
                script = f"add {point}" + ("" if "django" in site.name else ", commit")
                headers = {"token": "ann", "idempotency-key": str(point)}
                try:
                    first = http.post(address, params={"do": script}, headers=headers)
                    break
                except httpx.TransportError:
                    were_replayed.append(replayed(retry(point)))
    assert_replays(retry(point), first)
    assert were_replayed == sorted(were_replayed)
    assert (were_replayed.count(False) > 8, were_replayed[-1]) == (True, True)
    assert {key.state for key in site.once.keys.find(str(point // 2))} == {"done"}


def holding_the_key(site, background, **options):
    site.start(wait=60, **options)
    first = background(site.post, "add 1, hold")
    assert site.shop.holding.acquire(timeout=30)
    return first


on_postgres = pytest.mark.parametrize(
    "site", [f"{name}-postgres" for name in EVERY_DRIVER], indirect=True
)


@on_postgres
def test_waiting_duplicates_leave_the_pool_to_other_requests(site, background):
    has_pool = site.name == "django-rest" and django.VERSION >= (5, 1)
    first = holding_the_key(site, background, **({"database": DJANGO_POOL} if has_pool else {}))
    duplicates = [background(site.post, "add 1, hold") for _ in range(8)]
    site.until_waiting(8)
    assert site.post("add 2", key="other").status_code == 201  # The pools have two connections.
    site.shop.gate.set()
    for duplicate in duplicates:
        assert_replays(duplicate.result(), first.result())


@pytest.mark.skipif(django.VERSION < (5, 1), reason="This Django has no pool")
@pytest.mark.parametrize("site", ["django-view-postgres"], indirect=True)
def test_a_duplicate_that_cannot_give_back_its_connection_does_not_wait(site, background):
    first = holding_the_key(site, background, database=DJANGO_POOL | {"ATOMIC_REQUESTS": True})
    assert_refused(site.post("add 1, hold"), 409, "request_in_progress", retry=True)
    site.shop.gate.set()
    assert first.result().status_code == 201


@on_postgres
def test_a_connection_lost_before_the_commit_asks_for_a_retry(site, background):
    first = background(site.post, "add 1, flush, hold", later=2)
    assert site.shop.holding.acquire(timeout=30)
    with closing(ledger.connect(site.shop.url)) as connection:
        connection.execute(
            "SELECT pg_terminate_backend(pid, 30000) FROM pg_stat_activity "
            "WHERE datname = current_database() AND state = 'idle in transaction'"
        )
    site.shop.gate.set()
    assert_refused(first.result(), 503, "store_unavailable", retry=True)
    assert (site.rows, site.shop.seen_by_hooks) == ({}, [])
    assert site.post("add 1, flush, hold").text == site.rows[1]


@only("fastapi-session_begin", "fastapi-async_session_begin", "flask-sqlalchemy")
def test_a_row_that_cannot_be_written_at_the_end_is_no_success(site):
    site.post("add 1", key="first")
    assert [site.post("add 2, add 1", later=3).status_code for _ in "12"] == [500, 500]
    assert (site.amounts, site.shop.runs) == ([1], 3)
