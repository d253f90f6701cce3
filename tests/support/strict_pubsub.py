"""A Pub/Sub that keeps the documented rules which Google's test server is lenient about.

It enforces ack deadlines, refuses expired acks as exactly-once delivery does, dead-letters a
message after its last delivery attempt, checks permissions, and fails when told to.
Its clock moves only when a test says so.
"""

import itertools
import threading
import time
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import grpc
from google.iam.v1 import iam_policy_pb2
from google.protobuf.empty_pb2 import Empty
from google.pubsub_v1 import types

from tests.support.processes import eventually

MAX_DELIVERY_ATTEMPTS = 5


@dataclass
class Entry:
    message: object
    attempts: int = 0
    ack_id: str = ""
    deadline: float = 0.0


class StrictPubSub:
    """Every topic has one subscription, of the same name."""

    def __init__(self, ack_deadline_seconds):
        self.ack_deadline_seconds = ack_deadline_seconds
        self.backlog = defaultdict(list)
        self.dead_letters = []
        self.deliveries = 0
        #: How many of the next calls of each method fail as UNAVAILABLE.
        self.failures = Counter()
        #: Paths on which the caller has no role. No role allows Get, as is so of those we ask for.
        self.closed = set()
        self._now = 0.0
        self._ids = itertools.count()
        self._lock = threading.Lock()

    def __enter__(self):
        self._pool = ThreadPoolExecutor(8)
        self._server = grpc.server(self._pool)
        services = {
            "google.pubsub.v1.Publisher": {"Publish": self._publish, "GetTopic": self._get},
            "google.pubsub.v1.Subscriber": {
                "Pull": self._pull,
                "Acknowledge": self._acknowledge,
                "ModifyAckDeadline": self._modify_deadline,
                "GetSubscription": self._get,
            },
            "google.iam.v1.IAMPolicy": {"TestIamPermissions": self._test_permissions},
        }
        self._server.add_generic_rpc_handlers(
            [
                grpc.method_handlers_generic_handler(
                    service, {name: self._handler(name, answer) for name, answer in methods.items()}
                )
                for service, methods in services.items()
            ]
        )
        self.address = f"127.0.0.1:{self._server.add_insecure_port('127.0.0.1:0')}"
        self._server.start()
        return self

    def __exit__(self, *exception):
        self._server.stop(0).wait()
        self._pool.shutdown()

    def put(self, path, data, **attributes):
        message = types.PubsubMessage.pb()(data=data, attributes=attributes)
        message.message_id = str(next(self._ids))
        self.waiting(path).append(Entry(message))
        return message.message_id

    def waiting(self, path):
        return self.backlog[path.rpartition("/")[2]]

    def outlast_deadline(self, path):
        """Let a deadline and a half pass, if the client extends every message that it holds."""
        step = self.ack_deadline_seconds / 2

        def advance():
            with self._lock:
                if any(self._now < e.deadline <= self._now + step for e in self.waiting(path)):
                    return False
                self._now += step
                return True

        for _ in range(3):
            eventually(advance)

    def _handler(self, name, answer):
        request_type = getattr(iam_policy_pb2, f"{name}Request", None)
        request_type = request_type or getattr(types, f"{name}Request").pb()

        def handle(request, call):
            if name == "Pull":
                time.sleep(0.02)  # The service holds a pull open for a while.
            with self._lock:
                if self.failures[name] > 0:
                    self.failures[name] -= 1
                    call.abort(grpc.StatusCode.UNAVAILABLE, "The service is unavailable.")
                if {
                    getattr(request, field, "") for field in ("topic", "subscription")
                } & self.closed:
                    self._get(request, call)
                return answer(request, call).SerializeToString()

        return grpc.unary_unary_rpc_method_handler(handle, request_type.FromString)

    def _get(self, request, call):
        call.abort(grpc.StatusCode.PERMISSION_DENIED, "User not authorized to perform this action.")

    def _test_permissions(self, request, call):
        granted = [] if request.resource in self.closed else request.permissions
        return iam_policy_pb2.TestIamPermissionsResponse(permissions=granted)

    def _publish(self, request, call):
        ids = [self.put(request.topic, m.data, **m.attributes) for m in request.messages]
        return types.PublishResponse.pb()(message_ids=ids)

    def _pull(self, request, call):
        reply, now = types.PullResponse.pb()(), self._now
        entries = self.waiting(request.subscription)
        for entry in [entry for entry in entries if entry.deadline <= now][: request.max_messages]:
            if entry.attempts == MAX_DELIVERY_ATTEMPTS:
                entries.remove(entry)
                self.dead_letters.append(entry.message)
                continue
            self.deliveries += 1
            entry.attempts += 1
            entry.ack_id, entry.deadline = str(next(self._ids)), now + self.ack_deadline_seconds
            reply.received_messages.add(
                ack_id=entry.ack_id, message=entry.message, delivery_attempt=entry.attempts
            )
        return reply

    def _leased(self, request, call):
        live = {e.ack_id: e for e in self.waiting(request.subscription) if e.deadline > self._now}
        yield from [live[ack_id] for ack_id in request.ack_ids if ack_id in live]
        if set(request.ack_ids) - set(live):
            call.abort(grpc.StatusCode.INVALID_ARGUMENT, "Some acknowledgement ids have expired.")

    def _acknowledge(self, request, call):
        for entry in self._leased(request, call):
            self.waiting(request.subscription).remove(entry)
        return Empty()

    def _modify_deadline(self, request, call):
        for entry in self._leased(request, call):
            entry.deadline = self._now + request.ack_deadline_seconds
        return Empty()
