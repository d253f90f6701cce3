"""An org with one of everything, and a request about it for each operation of the server."""

import base64
import json

from tests.support.metronome import ALERT, BALANCE, JAN, event


def populate(once, http, mark):
    """Give the ids of what was made. Every name and text holds `mark`."""

    def post(path, body):
        reply = http.post(path, json=body, headers={"Idempotency-Key": f"{mark}-{path}"})
        assert reply.status_code == 200, reply.text
        return reply.json().get("data", {}).get("id")

    owner = {"customer_id": post("/v1/customers", {"name": mark, "ingest_aliases": [mark]})}
    named = owner | {"name": mark}
    contract = post("/v1/contracts/create", named | {"starting_at": JAN, "uniqueness_key": mark})
    post("/v2/contracts/edit", owner | {"contract_id": contract, "update_contract_name": mark})
    post("/v1/contracts/customerCommits/create", named | BALANCE | {"type": "PREPAID"})
    post("/v1/contracts/customerCredits/create", named | BALANCE)
    alert = post("/v1/alerts/create", ALERT | named)
    post("/v1/ingest", [event("event", mark, event_type=mark), event("stray", f"{mark}-stray")])
    post("/v1/track", {"messageId": "letter", "event": mark})
    post("/v1/events/consumers", {"consumer": mark, "cursor": "1"})
    repository = once.jobs.repository(f"repository-{owner['customer_id'][:8]}")
    repository.job("work")(lambda payload: payload)
    repository.submit("work", "job", {"note": mark})
    repository.submit_many([("work", "job", {"note": f"{mark}, discarded"})])
    ids = {"contract_id": contract, "alert_id": alert, "repository": repository.id}
    return owner | ids | {"type": "work", "id": "job"}


def requests_about(ids):
    """The body or query of a valid request for each operation. Those that destroy come last."""
    owner = {"customer_id": ids["customer_id"]}
    contract = owner | {"contract_id": ids["contract_id"]}
    track = {"messageId": "m", "event": "e", "context": {"groupId": ids["customer_id"]}}
    data = base64.b64encode(json.dumps({"payload": {}}).encode()).decode()
    push = {"message": {"data": data, "attributes": {"modigieJobRequestId": "new"}}}
    calls = ("track", "segment/webhook", "identify", "group", "page", "screen", "alias")
    return {
        "POST /v1/ingest": [event("ingested", ids["customer_id"])],
        "POST /v1/events/import": [event("imported", ids["customer_id"])],
        "POST /v1/events/search": {"transactionIds": ["event", "ingested"]},
        "GET /v1/events": {},
        "GET /v1/events/usage": {"customer": ids["customer_id"]},
        "GET /v1/events/dead-letters": {"id": "letter"},
        "GET /v1/events/conflicts": {},
        "POST /v1/events/void": {"transaction_ids": ["event"], "why": "a test"},
        "GET /v1/events/consumers": {},
        "POST /v1/events/consumers": {"consumer": "reader", "cursor": "2"},
        **{f"POST /v1/{path}": {"batch": [track]} for path in ("batch", "b", "import", "import/")},
        **{f"POST /v1/{call}": track for call in calls},
        "POST /v1/repositories/{repository}/jobTypes/{type}/requests": push,
        "GET /v1/repositories/{repository}/responses": {},
        "GET /v1/repositories/{repository}/jobs/{id}": {},
        "POST /v1/customers": {"name": "New"},
        "GET /v1/customers": {"customer_ids": ids["customer_id"]},
        "GET /v1/customers/{customer_id}": {},
        "POST /v1/contracts/create": owner | {"starting_at": JAN},
        "POST /v2/contracts/edit": contract | {"add_credits": [BALANCE]},
        "POST /v1/contracts/get": contract,
        "POST /v2/contracts/get": contract,
        "POST /v2/contracts/getEditHistory": contract,
        "POST /v1/contracts/list": owner,
        "POST /v2/contracts/list": owner,
        "POST /v1/contracts/customerCommits/create": owner | BALANCE | {"type": "PREPAID"},
        "POST /v1/contracts/customerCredits/create": owner | BALANCE,
        "POST /v1/contracts/customerCommits/list": owner,
        "POST /v1/contracts/customerCredits/list": owner,
        "POST /v1/alerts/create": ALERT | owner,
        "POST /v1/customer-alerts/get": owner | {"alert_id": ids["alert_id"]},
        "POST /v1/customer-alerts/list": owner,
        "POST /v1/customers/{customer_id}/setName": {"name": "Renamed"},
        "POST /v1/contracts/archive": contract | {"void_invoices": False},
        "POST /v1/customers/{customer_id}/setIngestAliases": {"ingest_aliases": []},
        "POST /v1/alerts/archive": {"id": ids["alert_id"], "release_uniqueness_key": True},
        "POST /v1/customers/archive": {"id": ids["customer_id"]},
    }
