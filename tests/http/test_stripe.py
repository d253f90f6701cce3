"""Stripe's own SDKs must take our refusals for errors."""

import socket

import pytest
import stripe

from onceward._apps.proxy.app import create_app
from onceward._apps.proxy.settings import Settings
from tests.support.node import node


def charge(host, amount, **options):
    client = stripe.StripeClient(
        "sk_test_local", base_addresses={"api": host.address}, max_network_retries=0
    )
    return client.v1.charges.create({"amount": amount}, {"idempotency_key": "k", **options})


@pytest.fixture(autouse=True)
def no_telemetry(monkeypatch):
    monkeypatch.setattr(stripe, "enable_telemetry", False)


@pytest.fixture
def proxy_to_nowhere(hosts, once):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        upstream = f"http://127.0.0.1:{closed.getsockname()[1]}"
        hosts["asgi"].app = create_app(once, Settings(url="", upstream=upstream))
        yield hosts["asgi"]


def test_pythons_sdk_names_the_cause(api):
    assert [charge(api.host, 5).run for _ in "12"] == [1, 1]
    for amount, options in [(6, {}), (5, {"stripe_account": "acct_south"})]:
        with pytest.raises(stripe.StripeError, match="key was first used for") as raised:
            charge(api.host, amount, **options)
        assert raised.value.error.code == "idempotency_key_reused"


def test_nodes_sdk_throws(api):
    assert node("stripe_charge.js", api.host.port, 5, 5, 6) == [
        1,
        1,
        [409, "idempotency_key_reused"],
    ]


def test_both_fail_when_the_service_cannot_be_reached(proxy_to_nowhere):
    with pytest.raises(stripe.APIError, match="cannot be reached"):
        charge(proxy_to_nowhere, 5)
    assert node("stripe_charge.js", proxy_to_nowhere.port, 5) == [[502, "upstream_unreachable"]]
