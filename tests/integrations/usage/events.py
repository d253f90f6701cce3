"""Events for tests, stamped inside the window."""

from datetime import UTC, datetime, timedelta

NOON = (datetime.now(UTC) - timedelta(days=3)).replace(hour=12, minute=0, second=0, microsecond=0)


def stamp(**offset):
    return f"{NOON + timedelta(**offset):%Y-%m-%dT%H:%M:%SZ}"


def event(id, customer="acme", type="api_call", at=None, **properties):
    fields = {
        "transaction_id": str(id),
        "customer_id": customer,
        "event_type": type,
        "timestamp": at or stamp(),
    }
    return fields | ({"properties": properties} if properties else {})


def ids(events):
    return [event.transaction_id for event in events]
