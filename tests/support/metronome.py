"""Clients of the Metronome API, and small requests to send with them."""

from datetime import UTC, datetime

import httpx
from metronome import Metronome

JAN, FEB, MAR, APR = (f"2027-0{month}-01T00:00:00Z" for month in range(1, 5))
ACCESS = {"schedule_items": [{"amount": 100, "starting_at": JAN, "ending_before": FEB}]}
BALANCE = {"product_id": "p1", "priority": 1, "access_schedule": ACCESS}
ALERT = {"alert_type": "spend_threshold_reached", "name": "High", "threshold": 500}


def sdk_at(address, token, **options):
    return Metronome(
        base_url=address, bearer_token=token, _strict_response_validation=True, **options
    )


def http_at(address, token):
    return httpx.Client(base_url=address, headers={"Authorization": f"Bearer {token}"}, timeout=60)


def event(id, customer="acme", **more):
    now = datetime.now(UTC).isoformat()
    sent = {"transaction_id": id, "customer_id": customer, "event_type": "call", "timestamp": now}
    return sent | more
