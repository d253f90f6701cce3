"""The key, the rows and the reply commit together, however the handler is written."""

from tests.http.checks import assert_refused, assert_replays, replayed
from tests.http.routes.ledger import Declined
from tests.http.routes.sites import ONE_OF_EACH, SITES, only
from tests.support.processes import eventually

#: Django and sqlite3 do not let anyone stand in for `commit()`.
REFUSE_COMMITS = [name for name in SITES if "django" in name or "sqlite3" in name]
JOIN_COMMITS = [name for name in SITES if name not in REFUSE_COMMITS]
FAILS_ONCE = "add 1, hold, fail once"


def test_a_reply_commits_with_its_rows_and_a_failure_undoes_them(site):
    for failure, status in [("crash", 500), ("answer 503", 503), ("decline", 402)]:
        for _ in range(2):
            reply = site.post(f"add 1, flush, {failure}")
            assert (reply.status_code, replayed(reply), site.rows) == (status, False, {})
            assert "x-should-retry" not in reply.headers
    assert site.shop.runs == 6
    first = site.post("add 1")
    assert site.rows == {1: first.text}
    assert_replays(site.post("add 1"), first)
    assert_refused(site.post("add 2"), 409, "idempotency_key_reused")

    refusal = site.post("add 2, answer 409", key="returned")
    assert_replays(site.post("add 2, answer 409", key="returned"), refusal)
    assert refusal.headers["x-should-retry"] == "false"
    assert site.post("add 3", key=None).status_code == 201
    assert site.post("add 4, flush, crash", key=None).status_code == 500
    assert (site.amounts, site.shop.runs) == ([1, 2, 3], 10)


@only(*JOIN_COMMITS)
def test_the_handlers_own_commits_and_rollbacks_keep_their_meaning(site):
    assert site.post("add 1, commit, add 2, commit, crash").status_code == 500
    assert site.amounts == []
    scripts = {
        "add 1, commit, add 2, flush, rollback, add 3, commit": [1, 3],
        "add 4, flush, rollback, add 5, commit": [5],
        "clash 1, rollback, add 6, commit": [6],
        "add 7, commit, clash 1, rollback, add 8": [7, 8],
        "block 9, block 10 fails, add 11, flush, rollback": [9],
    }
    expected = []
    for key, (script, amounts) in enumerate(scripts.items(), 1):
        first = site.post(script, str(key))
        assert (first.status_code, site.amounts) == (201, expected := expected + amounts), script
        assert_replays(site.post(script, str(key)), first)


@only("fastapi-session", "fastapi-async_session", "flask-sqlalchemy")
def test_a_session_that_the_handler_closes_or_leaves_broken(site):
    for script in ("add 1, commit, add 2, flush, close", "add 3, commit, clash 1, answer 409"):
        first = site.post(script, key=script[:5])
        assert_replays(site.post(script, key=script[:5]), first)
    assert site.amounts == [1, 3]


@only(*REFUSE_COMMITS)
def test_a_commit_that_cannot_join_is_refused(site, caplog):
    assert (site.post("add 1, commit").status_code, site.rows) == (500, {})
    assert ("'atomic' block" if "django" in site.name else "Remove this COMMIT") in caplog.text
    assert site.post("add 1").status_code == 201


@only("django-view", "django-rest_atomic_requests")
def test_djangos_own_blocks_and_rollbacks(site):
    assert site.post("block 1, block 2 fails").status_code == 201
    assert [replayed(site.post("add 3, rollback, answer 400", "b")) for _ in "12"] == [False] * 2
    assert site.amounts == [1]


@only("fastapi-session", "flask-sqlalchemy", "django-view", "django-atomic_requests")
def test_commit_hooks_run_once_and_after_the_real_commit(site):
    script = "add 1" if "django" in site.name else "add 1, commit, add 2, commit"
    site.post(f"{script}, crash")
    assert_replays(*reversed([site.post(script), site.post(script)]))
    assert site.shop.seen_by_hooks == [site.amounts]


@only("fastapi-session_begin", "fastapi-async_session", "fastapi-async_session_begin")
def test_background_tasks_run_once_and_after_the_commit(site):
    first = site.post("add 1", later=2)
    assert_replays(site.post("add 1", later=2), first)
    assert eventually(lambda: site.shop.seen_by_hooks) == [[1]]
    if not site.closes_dependencies_early:
        eventually(lambda: site.amounts == [1, 2])


@only(*ONE_OF_EACH, "django-view")
def test_authentication_comes_before_any_replay(site):
    first = site.post("add 1", token="ann.1")
    assert_replays(site.post("add 1", token="ann.2"), first)
    assert site.post("add 1", token="revoked").status_code == 401
    assert_refused(site.post("add 1", token=""), 409, "idempotency_key_foreign")
    assert site.post("add 2", token="bob").status_code == 201
    assert site.amounts == [1, 2]


@only(*ONE_OF_EACH)
def test_what_says_that_nothing_happened_undoes_the_rows(site):
    site.start(retry_on=423)
    for ending in ("release", "answer 429", "answer 423"):
        assert not any(replayed(site.post(f"add 1, flush, {ending}")) for _ in "12")
    assert (site.rows, site.shop.runs) == ({}, 6)


@only(*ONE_OF_EACH)
def test_replies_that_cannot_be_kept(site, caplog):
    site.start(max_reply_bytes=100)
    assert (site.post("add 1, flush, stream").status_code, site.rows) == (500, {})
    eventually(lambda: "A streamed reply cannot commit" in caplog.text)
    assert len(site.post("add 1, pad 101").content) == 101
    assert_refused(site.post("add 1, pad 101"), 409, "result_not_stored")
    assert site.amounts == [1]


@only(*ONE_OF_EACH)
def test_notes_commit_with_the_key(site):
    receipt = site.post("note").text
    (key,) = site.once.keys.find("k")
    assert (key.state, key.notes) == ("done", {"receipt": receipt})


def duplicates_of_a_failure(site, background):
    """The replies to eight duplicates, which were all waiting when the first request failed."""
    site.start(wait=60)
    first = background(site.post, FAILS_ONCE)
    assert site.shop.holding.acquire(timeout=30)
    duplicates = [background(site.post, FAILS_ONCE) for _ in range(8)]
    if not (site.name == "django-atomic_requests" and site.shop.url.startswith("sqlite")):
        site.until_waiting(8)  # There they wait for the file's lock, before they reach the guard.
    site.shop.gate.set()
    assert first.result().status_code == 500
    return [call.result() for call in duplicates]


@only(
    *("fastapi-session", "fastapi-async_session_begin", "fastapi-psycopg_pooled"),
    *("flask-psycopg", "django-rest", "django-atomic_requests"),
)
def test_duplicates_wait_for_the_first_and_run_if_it_fails(site, background):
    replies = duplicates_of_a_failure(site, background)
    assert {(reply.status_code, reply.text) for reply in replies} == {(201, site.rows.get(1))}
    assert (sum(map(replayed, replies)), site.shop.runs) == (7, 2)


@only("flask-sqlalchemy")
def test_a_duplicate_does_not_run_without_what_it_did_before_its_guard(site, background):
    """This site looks its user up in the session, and waiting has rolled that back."""
    for reply in duplicates_of_a_failure(site, background):
        assert_refused(reply, 409, "request_in_progress", retry=True)
    assert (site.rows, site.shop.runs) == ({}, 1)
    assert site.post(FAILS_ONCE).text == site.rows[1]


@only(*ONE_OF_EACH)
def test_a_duplicate_that_waits_in_vain_is_told_to_retry(site, background):
    site.start(wait=0.05)
    first = background(site.post, "add 1, hold")
    assert site.shop.holding.acquire(timeout=30)
    assert_refused(site.post("add 1, hold"), 409, "request_in_progress", retry=True)
    assert_refused(site.post("add 2"), 409, "idempotency_key_reused")
    site.shop.gate.set()
    assert_replays(*reversed([first.result(), site.post("add 1, hold")]))


@only("flask-sqlalchemy")
def test_flask_cannot_answer_success_for_what_an_exception_has_undone(site, caplog):
    site.start()
    site.host.app.register_error_handler(Declined, lambda error: "paid")
    assert (site.post("add 1, commit, decline").status_code, site.rows) == (500, {})
    assert "return the response instead of raising" in caplog.text
