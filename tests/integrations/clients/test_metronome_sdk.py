"""The httpx transports inside Metronome's SDK, against a real server."""

import asyncio

import httpx
import metronome
import pytest

from onceward.httpx import AsyncIdempotentTransport, IdempotentTransport
from tests.core.functions.guards import both_shells
from tests.support.processes import TOKEN, serve

QUICK = {"first_delay": 0.001, "max_delay": 0.001}


class LosesReplies(httpx.BaseTransport, httpx.AsyncBaseTransport):
    """The server does the work, but its first answer for each key never arrives."""

    def __init__(self):
        self.keys = []

    def handle_request(self, request):
        with httpx.HTTPTransport() as transport:
            response = transport.handle_request(request)
            response.read()
        key = request.headers.get("idempotency-key")
        self.keys.append(key)
        if self.keys.count(key) == 1:
            raise httpx.ReadError("The reply was lost.")
        return httpx.Response(response.status_code, json=response.json())

    async def handle_async_request(self, request):
        return await asyncio.to_thread(self.handle_request, request)


@pytest.fixture(scope="module")
def account(tmp_path_factory):
    with serve(f"sqlite:///{tmp_path_factory.mktemp('server')}/onceward.db") as server:
        yield {"base_url": server.address, "bearer_token": TOKEN}


def customers_named(account, name):
    with metronome.Metronome(**account, http_client=httpx.Client(trust_env=False)) as sdk:
        return sorted(customer.id for customer in sdk.v1.customers.list() if customer.name == name)


def test_without_the_transport_the_sdk_creates_a_customer_twice(account):
    sdk = metronome.Metronome(**account, http_client=httpx.Client(transport=LosesReplies()))
    sdk.v1.customers.create(name="twice")
    assert len(customers_named(account, "twice")) == 2


@both_shells
@pytest.mark.parametrize("retry_for", [60, 0], ids=["our retries", "the sdk's retries"])
def test_inside_the_sdk_each_call_creates_one_customer(account, shell, retry_for):
    name, network = f"{shell} {retry_for}", LosesReplies()
    if shell == "blocking":
        transport = IdempotentTransport(network, retry_for=retry_for, **QUICK)
        sdk = metronome.Metronome(**account, http_client=httpx.Client(transport=transport))
        created = [sdk.v1.customers.create(name=name) for _ in range(2)]
    else:
        transport = AsyncIdempotentTransport(network, retry_for=retry_for, **QUICK)
        client = httpx.AsyncClient(transport=transport)
        sdk = metronome.AsyncMetronome(**account, http_client=client)

        async def create_two():
            return await asyncio.gather(*[sdk.v1.customers.create(name=name) for _ in range(2)])

        created = asyncio.run(create_two())
    assert sorted(reply.data.id for reply in created) == customers_named(account, name)
    assert (len(network.keys), len(set(network.keys))) == (4, 2)
