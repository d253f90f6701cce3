"""The client's half: one key for all the tries at a request."""

import asyncio
import gzip
from email.utils import formatdate

import httpx
import metronome
import pytest
import tenacity

from onceward import ConfigurationError, derive_key
from onceward._integrations.clients import keyed, retrying
from onceward.httpx import AsyncIdempotentTransport, IdempotentTransport
from tests.core.functions.guards import both_shells
from tests.support.processes import TOKEN, serve

URL = "http://127.0.0.1/charges"  # Only mock transports are given this.
QUICK = {"first_delay": 0.001, "max_delay": 0.001}


class Body(httpx.SyncByteStream, httpx.AsyncByteStream):
    def __init__(self, *chunks):
        self.chunks = chunks
        self.closed = False

    def __iter__(self):
        for chunk in self.chunks:
            if isinstance(chunk, Exception):
                raise chunk
            yield chunk

    async def __aiter__(self):
        for chunk in self:
            yield chunk

    def close(self):
        self.closed = True

    async def aclose(self):
        self.close()


def reply(status, *chunks, **headers):
    headers = {name.replace("_", "-"): value for name, value in headers.items()}
    return httpx.Response(status, headers=headers, stream=Body(*chunks))


class Script:
    """A server that gives these answers in turn, and then 200."""

    def __init__(self, *answers):
        self.answers = list(answers)
        self.keys = []
        self.bodies = []

    def __call__(self, request):
        self.keys.append(request.headers.get("idempotency-key"))
        self.bodies.append(request.content)
        answer = self.answers.pop(0) if self.answers else reply(200)
        if isinstance(answer, Exception):
            raise answer
        return answer

    def client(self, **options):
        return httpx.Client(transport=IdempotentTransport(httpx.MockTransport(self), **options))

    def post(self, shell, **request):
        if shell == "blocking":
            return self.client(**QUICK).post(URL, **request)
        transport = AsyncIdempotentTransport(httpx.MockTransport(self), **QUICK)
        return asyncio.run(httpx.AsyncClient(transport=transport).post(URL, **request))


class Sleeps(list):
    """Each sleep moves the wall clock at once."""

    def time(self):
        return 1_800_000_000 + sum(self)


@pytest.fixture
def sleeps(monkeypatch):
    sleeps = Sleeps()
    monkeypatch.setattr(tenacity.nap, "time", type("time", (), {"sleep": sleeps.append}))
    for module in (keyed, retrying):
        monkeypatch.setattr(module, "time", sleeps)
    return sleeps


@both_shells
def test_every_try_has_the_same_key_and_body(shell):
    answers = [
        reply(503),
        reply(522),
        reply(409, retry_after="0"),
        reply(400, x_should_retry="true"),
        reply(201, b"half", httpx.ReadError("cut off")),
        reply(201, gzip.compress(b"receipt"), content_encoding="gzip"),
    ]
    bodies = [answer.stream for answer in answers]
    server = Script(httpx.ConnectError("refused"), httpx.ReadTimeout("slow"), reply(429), *answers)
    assert server.post(shell, content=Body(b"a", b"b") if shell == "blocking" else b"ab").text == (
        "receipt"
    )
    assert all(body.closed for body in bodies)
    assert (server.keys, server.bodies) == (server.keys[:1] * 9, [b"ab"] * 9)
    server.post(shell, content=b"ab")
    assert None is not server.keys[0] != server.keys[9]


@pytest.mark.parametrize(
    ("status", "headers"),
    [
        (400, {}),
        (409, {}),
        (501, {}),
        (500, {"x_should_retry": "false"}),
        (500, {"idempotent_replayed": "true"}),
        (200, {"x_should_retry": "true"}),
    ],
)
def test_a_final_answer_is_not_retried(status, headers):
    assert Script(reply(status, **headers)).post("blocking").status_code == status


def test_a_key_may_be_given_or_derived_and_a_get_has_none():
    server = Script(reply(503))
    client = server.client(key=lambda request: derive_key(request.content), **QUICK)
    client.get(URL)
    client.post(URL, headers={"idempotency-key": "mine"})
    client.patch(URL, content=b"a")
    assert server.keys == [None, None, "mine", derive_key(b"a")]


def test_delays_grow_with_jitter_and_obey_retry_after(sleeps):
    date = formatdate(sleeps.time() + 100, usegmt=True)
    told = [reply(503, retry_after=text) for text in (date, "7", "soon", "nan", "-1")]
    Script(*told, *[reply(503) for _ in range(30)]).client(retry_for=3600).post(URL)
    assert 100 <= sleeps[0] <= 100.5
    assert 7 <= sleeps[1] <= 8
    assert max(sleeps[2:5]) <= 8 < max(sleeps[5:]) <= 30
    assert len(set(sleeps)) == 35


def test_the_last_answer_or_error_is_given_when_time_runs_out(sleeps):
    answer = Script(reply(503, b"later", retry_after="61")).client().post(URL)
    assert (answer.status_code, answer.text, sleeps) == (503, "later", [])
    with pytest.raises(httpx.ConnectError):
        Script(*[httpx.ConnectError("refused")] * 1000).client().post(URL)
    assert 30 <= sum(sleeps) < 60


@pytest.mark.parametrize(("path", "days"), [("/charges", 1), ("/v1/ingest", 34)])
def test_retries_end_within_the_life_of_the_key(sleeps, path, days):
    server = Script(*[reply(503, retry_after="3600") for _ in range(900)])
    server.client(retry_for=99 * 86400).post(httpx.URL(URL).join(path))
    assert days * 0.9 < sum(sleeps) / 86400 < days


def test_a_machine_that_slept_past_the_life_of_the_key_does_not_resend(sleeps, monkeypatch):
    monkeypatch.setattr(tenacity.nap.time, "sleep", lambda seconds: sleeps.append(86400))
    server = Script(reply(503))
    with pytest.raises(httpx.TimeoutException, match="forgotten"):
        server.client().post(URL)
    assert len(server.keys) == 1


def test_an_sdk_retry_keeps_its_key_or_is_refused():
    server = Script()
    client = server.client()

    def send(tries_before, content):
        client.post(URL, files={"f": content}, headers={"x-stainless-retry-count": tries_before})

    for tries_before, content in [("0", b"a"), ("0", b"b"), ("1", b"a"), ("0", b"a"), ("1", b"a")]:
        send(tries_before, content)
    assert [server.keys.index(key) for key in server.keys] == [0, 1, 0, 3, 3]
    with pytest.raises(ConfigurationError, match="max_retries=0"):
        send("1", b"c")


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


def test_the_default_transports_reach_a_real_server(account):
    request = {
        "url": f"{account['base_url']}/v1/customers",
        "json": {"name": "plain"},
        "headers": {"authorization": f"Bearer {TOKEN}", "idempotency-key": "plain"},
    }

    async def retry():
        async with httpx.AsyncClient(transport=AsyncIdempotentTransport()) as client:
            return await client.post(**request)

    with httpx.Client(transport=IdempotentTransport()) as client:
        first = client.post(**request)
    again = asyncio.run(retry())
    assert (first.status_code, first.json()) == (200, again.json())
    assert again.headers["idempotent-replayed"] == "true"
