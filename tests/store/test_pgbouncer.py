"""A pooler hands each transaction another session. tests/core/conformance also runs through it."""

from concurrent.futures import ThreadPoolExecutor

import psycopg

from onceward import Onceward
from tests.support.counting import runs

KEYS = [f"key-{n}" for n in range(30)]
_SESSION_STATE = """
SELECT pg_backend_pid(),
       (SELECT count(*) FROM pg_prepared_statements),
       (SELECT count(*) FROM pg_listening_channels()),
       (SELECT count(*) FROM pg_locks WHERE locktype = 'advisory' AND pid = pg_backend_pid()),
       (SELECT count(*) FROM pg_settings WHERE source = 'session' AND name <> ALL (%s))
"""
_SET_BY_THE_POOLER = ["application_name", "client_encoding", "DateStyle", "TimeZone"]


def test_eight_instances_share_two_sessions_and_leave_no_state_in_them(pgbouncer_url):
    def instance(number):
        with Onceward(pgbouncer_url) as once:
            once.customers.create(f"Customer {number}")
            return runs(once, KEYS)

    with ThreadPoolExecutor(8) as pool:
        assert sum(pool.map(instance, range(8))) == len(KEYS)
    # Two open transactions take both of the pool's sessions.
    with psycopg.connect(pgbouncer_url) as first, psycopg.connect(pgbouncer_url) as second:
        states = [
            connection.execute(_SESSION_STATE, [_SET_BY_THE_POOLER]).fetchone()
            for connection in (first, second)
        ]
    assert states[0][0] != states[1][0]
    assert [state[1:] for state in states] == [(0, 0, 0, 0)] * 2
