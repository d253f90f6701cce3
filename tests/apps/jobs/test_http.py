"""`onceward serve --jobs`, with the example's repository."""

import base64
import json
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from types import SimpleNamespace

import httpx
import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa
from google.auth import crypt, jwt

from onceward import Onceward
from onceward._integrations.pubsub import push
from tests.support.processes import TOKEN, serve
from tests.support.pubsub import Application

ROOT = Path(__file__).parents[3]
JOBS = ("--jobs", "examples.my_synth_1:repository")
REQUESTS = "/v1/repositories/my-synth-1/jobTypes/enrichMobile/requests"
RESPONSES = "/v1/repositories/my-synth-1/responses"
ACCOUNT, AUDIENCE = "push@example.test", "https://jobs.example.test"


def envelope(id, name="Alex", message_id="1"):
    data = json.dumps({"payload": {"person": {"firstName": name}}}).encode()
    message = {"data": base64.b64encode(data).decode(), "messageId": message_id}
    return {"message": message | {"attributes": {"modigieJobRequestId": id}}, "subscription": "s"}


def bearer(token):
    return {"Authorization": f"Bearer {token}"}


def client_of(server):
    return httpx.Client(base_url=server.address, headers=bearer(TOKEN), timeout=60)


def test_the_whole_round_over_http(once, url):
    with serve(url, *JOBS, cwd=ROOT) as server, client_of(server) as client:
        with ThreadPoolExecutor() as pool:
            waiting = pool.submit(client.get, RESPONSES, params={"wait": 25})
            receipt = client.post(REQUESTS, json=envelope("r1")).json()
        assert (receipt["outcome"], receipt["status"]) == ("new", "enqueued")
        page = waiting.result().json()
        [response] = page["data"]
        assert response["attributes"] == {"modigieJobRequestId": "r1"}
        assert response["body"]["payload"]["appendMobile"] == "appended"
        assert client.get("/v1/repositories/my-synth-1/jobs/r1").json() == response["body"]

        for sent in [envelope("r1"), *[envelope("r1", "Zoe", "2")] * 2, {"message": {}}]:
            assert client.post(REQUESTS, json=sent).status_code == 200
        page = client.get(RESPONSES, params={"after": page["next"]}).json()
        assert [each["attributes"].get("modigieJobDiscardReasonType") for each in page["data"]] == [
            None,
            "DuplicateJobIdError",
            "MissingJobIdError",
        ]
        assert client.get(RESPONSES, params={"after": page["next"]}).json() == page | {"data": []}

        foreign = bearer(once.org("acme").tokens.create("other")[1])
        refusals = [
            (401, client.post(REQUESTS, json=envelope("r2"), headers=bearer("wrong"))),
            (404, client.post(REQUESTS, json=envelope("r2"), headers=foreign)),
            (404, client.get(RESPONSES, headers=foreign)),
            (404, client.get("/v1/repositories/my-synth-1/jobs/r1", headers=foreign)),
            (404, client.post(REQUESTS.replace("enrichMobile", "nope"), json=envelope("r2"))),
            (404, client.post(REQUESTS.replace("enrichMobile", "%00"), json=envelope("r2"))),
            (404, client.get(RESPONSES.replace("my-synth-1", "%00"))),
            (404, client.get("/v1/repositories/my-synth-1/jobs/%00")),
            (400, client.post(REQUESTS, json={"payload": {}})),
            (400, client.post(REQUESTS, json={"message": {"data": "%"}})),
            (400, client.get(RESPONSES, params={"after": "x"})),
            (400, client.get(RESPONSES, params={"wait": "nan"})),
        ]
        assert [reply.status_code for _, reply in refusals] == [status for status, _ in refusals]
        assert len(once.jobs.list()) == 1


def test_the_server_also_serves_pubsub(sqlite_url, names):
    with (
        closing(Application(names, "my-synth-1", ["enrichMobile"])) as app,
        serve(sqlite_url, *JOBS, "--pubsub-project", names.project, cwd=ROOT) as server,
        client_of(server) as client,
    ):
        client.post(REQUESTS, json=envelope("pushed"))
        app.publish("enrichMobile", "pulled", {"payload": {"person": {"firstName": "Zoe"}}})
        found = {body["id"]: body["payload"]["appendMobile"] for _, body in app.receive(2)}
    assert found == {"pushed": "appended", "pulled": "unable_to_append"}


class Key:
    def __init__(self, id):
        key = rsa.generate_private_key(public_exponent=65537, key_size=2048)
        pem = serialization.Encoding.PEM
        private = key.private_bytes(
            pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
        )
        public = key.public_key().public_bytes(pem, serialization.PublicFormat.SubjectPublicKeyInfo)
        self.signer, self.public = crypt.RSASigner.from_string(private, id), public.decode()

    def token(self, **changes):
        now = int(time.time())
        claims = {
            "iss": "https://accounts.google.com",
            "aud": AUDIENCE,
            "iat": now,
            "exp": now + 3600,
        }
        claims |= {"email": ACCOUNT, "email_verified": True}
        return jwt.encode(self.signer, claims | changes).decode()


@pytest.fixture
def certificates():
    """A loopback server of one key of our own."""

    class Certificates(BaseHTTPRequestHandler):
        def do_GET(self):
            server.fetches += 1
            self.send_response(200)
            self.end_headers()
            self.wfile.write(json.dumps({"k1": server.key.public}).encode())

    with ThreadingHTTPServer(("127.0.0.1", 0), Certificates) as server:
        server.key, server.fetches = Key("k1"), 0
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


def push_server(url, certs_port):
    with Onceward(url) as once:
        once.org("acme").jobs.repository("my-synth-1").declare()
    return serve(
        url,
        *("--push-audience", AUDIENCE, "--push-service-account", ACCOUNT, "--push-org", "acme"),
        *("--push-certs-url", f"http://127.0.0.1:{certs_port}/certs"),
    )


def test_a_signed_push_needs_the_right_key_audience_and_account(sqlite_url, certificates):
    key = certificates.key
    with push_server(sqlite_url, certificates.server_port) as server, client_of(server) as client:

        def pushed(token):
            return client.post(REQUESTS, json=envelope("r1"), headers=bearer(token)).status_code

        assert [pushed(key.token()), pushed(key.token())] == [200, 200]
        refused = [
            key.token(aud="https://other.example.test"),
            key.token(email="other@example.test"),
            key.token(email_verified=False),
            key.token(iss="https://other.example.test"),
            key.token(iat=1000, exp=2000),
            Key("k1").token(),
            *[Key("unknown").token()] * 20,
            "eyJ.not.jwt",
        ]
        assert {pushed(token) for token in refused} == {401}
        assert certificates.fetches <= 3
        assert client.get(RESPONSES, headers=bearer(key.token())).status_code == 401


def test_a_push_is_retryable_while_the_certificates_are_out_of_reach(sqlite_url, certificates):
    certificates.key.public = object()  # The server now breaks off in mid-reply.
    with push_server(sqlite_url, certificates.server_port) as server, client_of(server) as client:
        for _ in range(2):
            headers = bearer(certificates.key.token())
            assert client.post(REQUESTS, json=envelope("r1"), headers=headers).status_code == 503


def test_a_known_key_serves_for_a_day_while_its_certificates_are_out_of_reach(
    certificates, monkeypatch
):
    url = f"http://127.0.0.1:{certificates.server_port}/certs"
    verifier, key = push.PushVerifier(push.PushSender(AUDIENCE, ACCOUNT, url)), certificates.key

    def verify_after(hours):
        clock = SimpleNamespace(time=time.time, monotonic=lambda: hours * 3600)
        monkeypatch.setattr(push, "time", clock)
        verifier.verify(key.token())

    verify_after(0)
    key.public = object()
    verify_after(2)
    assert certificates.fetches == 2
    with pytest.raises(push.CertsUnavailable):
        verify_after(25)
