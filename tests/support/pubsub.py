"""Google's Pub/Sub test server, and an application that talks to it with Google's own client."""

import json
import os
import subprocess
import time
from contextlib import contextmanager
from pathlib import Path

from tests.support.processes import require

_GOPATH = "/usr/share/gocode"


@contextmanager
def pubsub_server(folder):
    """Gives the address to put in PUBSUB_EMULATOR_HOST."""
    go = require("go", "golang-go")
    if not Path(_GOPATH, "src/cloud.google.com/go/pubsub/pstest").is_dir():
        require("pstest", "golang-google-cloud-dev")
    program, source = folder / "pstest", Path(__file__).with_name("pubsub_server.go")
    settings = {"GO111MODULE": "off", "GOPATH": _GOPATH}
    subprocess.run([go, "build", "-o", program, source], env=os.environ | settings, check=True)
    with subprocess.Popen([program], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as server:
        yield server.stdout.readline().decode().strip()


class Application:
    """Publishes requests and collects responses without any of our code."""

    def __init__(self, names, repository, job_types, ack_deadline_seconds=10):
        from google.cloud import pubsub_v1

        assert os.environ["PUBSUB_EMULATOR_HOST"].startswith(("127.0.0.1:", "[::1]:"))
        self.publisher, self.subscriber = pubsub_v1.PublisherClient(), pubsub_v1.SubscriberClient()
        self.requests = {name: names.requests(repository, name) for name in job_types}
        responses = names.responses(repository)
        self._subscription = responses[1]
        for topic, subscription in [*self.requests.values(), responses]:
            self.publisher.create_topic(name=topic)
            self.subscriber.create_subscription(
                name=subscription, topic=topic, ack_deadline_seconds=ack_deadline_seconds
            )

    def publish(self, job_type, id, data, **attributes):
        """Gives a future of the message's id."""
        attributes |= {} if id is None else {"modigieJobRequestId": id}
        data = data if isinstance(data, bytes) else json.dumps(data).encode()
        return self.publisher.publish(self.requests[job_type][0], data, **attributes)

    def pull(self, subscription=None):
        """The attributes and body of each message that is waiting."""
        subscription = subscription or self._subscription
        pulled = self.subscriber.pull(subscription=subscription, max_messages=1000)
        if received := pulled.received_messages:
            ack_ids = [each.ack_id for each in received]
            self.subscriber.acknowledge(subscription=subscription, ack_ids=ack_ids)
        return [(dict(r.message.attributes), json.loads(r.message.data)) for r in received]

    def receive(self, count):
        received, deadline = [], time.monotonic() + 60
        while len(received) < count:
            assert time.monotonic() < deadline, received
            received += self.pull()
        return received

    def close(self):
        self.publisher.stop()
        self.subscriber.close()
