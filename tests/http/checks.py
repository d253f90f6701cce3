def replayed(reply):
    return reply.headers.get("idempotent-replayed") == "true"


def assert_replays(retry, first):
    assert (retry.status_code, retry.content) == (first.status_code, first.content)
    assert (replayed(first), replayed(retry)) == (False, True)


def assert_refused(reply, status, code, *, retry=False):
    assert (reply.status_code, reply.json()["code"]) == (status, code)
    assert reply.headers["x-should-retry"] == str(retry).lower()
    assert ("retry-after" in reply.headers) == retry
