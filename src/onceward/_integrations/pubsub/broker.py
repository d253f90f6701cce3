"""The few calls that we make to Pub/Sub, each on a whole batch and bounded in time."""

import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

from onceward._base.errors import ConfigurationError, OncewardError
from onceward._core.jobs.model import Message, Response
from onceward._core.jobs.wire import timestamp

#: Pub/Sub's limit on one pull or publish.
MAX_MESSAGES = 1000
#: A larger message goes alone. Pub/Sub takes 10 MB in one publish, and its test server 4.
_PUBLISH_BYTES = 3_000_000
_CALL_SECONDS = 30
#: How soon a message returns if its worker dies between pulling and storing it.
_ACK_DEADLINE_SECONDS = 30
_QUICK_CALL_SECONDS = 5
_EDITOR = "roles/pubsub.editor"
#: What using each kind of resource takes: the permission, and the smallest role that has it.
_RIGHTS = {
    "topics": ("pubsub.topics.publish", "roles/pubsub.publisher"),
    "subscriptions": ("pubsub.subscriptions.consume", "roles/pubsub.subscriber"),
}


class PubSubError(OncewardError):
    """Pub/Sub refused a call or did not answer. Sending a request again is always safe."""

    code = "pubsub_error"


class PubSubUnavailable(PubSubError):
    """A failure of the kind that Google says to retry."""

    retryable = True


def missing_extra() -> ConfigurationError:
    return ConfigurationError("Pub/Sub needs Google's client: pip install 'onceward[pubsub]'.")


def pauses() -> Iterator[float]:
    """The seconds to wait before each retry."""
    pause = 0.1
    while True:
        yield pause
        pause = min(pause * 2, 10)


class Broker:
    def __init__(self) -> None:
        try:
            import google.pubsub_v1
            from google.api_core import exceptions
            from google.auth.exceptions import GoogleAuthError
            from google.cloud import pubsub_v1  # type: ignore[import-untyped]
        except ImportError:
            raise missing_extra() from None
        self._api: Any = google.pubsub_v1
        self._errors = exceptions
        self._passing_errors = (
            *(exceptions.Aborted, exceptions.Cancelled, exceptions.DeadlineExceeded),
            *(exceptions.InternalServerError, exceptions.ResourceExhausted),
            *(exceptions.ServiceUnavailable, exceptions.Unknown),
        )
        try:
            self._publisher = pubsub_v1.PublisherClient()
            # The plain client, since older releases of the other refuse our channel to an emulator.
            self._subscriber = self._api.SubscriberClient(**self._emulator_settings())
        except GoogleAuthError as error:
            raise ConfigurationError(f"Cannot sign in to Pub/Sub: {error}") from None

    def create(self, topic: str, subscription: str) -> None:
        """Make whichever of the two is missing."""
        with self._calling(topic, _EDITOR), suppress(self._errors.AlreadyExists):
            self._publisher.create_topic(name=topic, retry=None, timeout=_CALL_SECONDS)
        settings = {
            "name": subscription,
            "topic": topic,
            "ack_deadline_seconds": _ACK_DEADLINE_SECONDS,
            "expiration_policy": {},  # Or it would be deleted after 31 idle days.
        }
        with self._calling(subscription, _EDITOR), suppress(self._errors.AlreadyExists):
            self._subscriber.create_subscription(settings, retry=None, timeout=_CALL_SECONDS)

    def check(self, topic: str, subscriptions: Iterable[str]) -> None:
        """Raise if one is known to be missing, or closed to this account."""
        lookups = [(self._publisher, "topic", topic)]
        lookups += [(self._subscriber, "subscription", path) for path in subscriptions]
        for client, kind, path in lookups:
            # The roles that we need allow using them, but not looking at them.
            with (
                suppress(PubSubError),
                self._calling(path),
                suppress(self._errors.PermissionDenied),
            ):
                getattr(client, f"get_{kind}")(
                    {kind: path}, retry=None, timeout=_QUICK_CALL_SECONDS
                )
            with suppress(PubSubError), self._calling(path):  # Emulators lack this call.
                asked = {"resource": path, "permissions": [_rights(path)[0]]}
                granted = client.test_iam_permissions(
                    asked, retry=None, timeout=_QUICK_CALL_SECONDS
                )
                if not granted.permissions:
                    raise _lacking(path)

    def pull(self, subscription: str, limit: int, seconds: float = 60) -> dict[str, Message]:
        """Messages by their ack ids. It may give none before the time is up."""
        with self._calling(subscription), suppress(self._errors.DeadlineExceeded):
            reply = self._subscriber.pull(
                subscription=subscription, max_messages=limit, retry=None, timeout=seconds
            )
            # The plain protobuf, since its wrapper is slow at each field.
            received = self._api.PullResponse.pb(reply).received_messages
            return {each.ack_id: _message_of(each.message) for each in received}
        return {}

    def acknowledge(self, subscription: str, ack_ids: Sequence[str]) -> None:
        for part in _parts(ack_ids):
            with self._calling(subscription):
                self._subscriber.acknowledge(
                    subscription=subscription, ack_ids=part, retry=None, timeout=_QUICK_CALL_SECONDS
                )

    def set_deadline(self, subscription: str, ack_ids: Sequence[str], seconds: int) -> None:
        """Zero gives the messages back, which uses up one of their delivery attempts."""
        request = {"subscription": subscription, "ack_deadline_seconds": seconds}
        for part in _parts(ack_ids):
            with self._calling(subscription):
                self._subscriber.modify_ack_deadline(
                    request | {"ack_ids": part}, retry=None, timeout=_QUICK_CALL_SECONDS
                )

    def publish(self, topic: str, messages: Iterable[Message | Response]) -> None:
        """Returns once Pub/Sub has all of them."""
        for batch in _batches(messages):
            request = self._api.PublishRequest.pb()(topic=topic)
            for message in batch:
                request.messages.add(data=message.data, attributes=message.attributes)
            with self._calling(topic):
                # The generated client's method, which the usual one hides behind a future each.
                self._api.PublisherClient.publish(
                    self._publisher,
                    self._api.PublishRequest.wrap(request),
                    retry=None,
                    timeout=_CALL_SECONDS,
                )

    def stop_pulling(self) -> None:
        """Ends the pulls that are waiting."""
        self._subscriber.transport.close()

    def close(self) -> None:
        self._subscriber.transport.close()
        self._publisher.transport.close()

    def _emulator_settings(self) -> dict[str, object]:
        """Google's own channel to an emulator refuses replies over 4 MB, as a full pull may be."""
        if not (address := os.environ.get("PUBSUB_EMULATOR_HOST")):
            return {}
        import grpc  # type: ignore[import-untyped]

        channel = grpc.insecure_channel(address, [("grpc.max_receive_message_length", -1)])
        return {
            "transport": self._api.SubscriberClient.get_transport_class("grpc")(channel=channel)
        }

    @contextmanager
    def _calling(self, path: str, role: str | None = None) -> Iterator[None]:
        try:
            yield
        except self._errors.NotFound:
            raise ConfigurationError(
                f"Pub/Sub has no {path}. Create it with `onceward pubsub setup`."
            ) from None
        except self._errors.PermissionDenied as error:
            raise _lacking(path, role) from error
        except self._errors.Unauthenticated as error:
            raise ConfigurationError(f"Cannot sign in to Pub/Sub: {error}") from error
        except self._passing_errors as error:
            raise PubSubUnavailable(f"Pub/Sub failed on {path}: {error}") from error
        except self._errors.GoogleAPIError as error:
            raise PubSubError(f"Pub/Sub failed on {path}: {error}") from error


def _parts(ack_ids: Sequence[str]) -> list[Sequence[str]]:
    return [ack_ids[at : at + MAX_MESSAGES] for at in range(0, len(ack_ids), MAX_MESSAGES)]


def _rights(path: str) -> tuple[str, str]:
    return _RIGHTS[path.split("/")[-2]]


def _lacking(path: str, role: str | None = None) -> ConfigurationError:
    return ConfigurationError(
        f"This account may not use {path}. Check that it exists, and grant the account "
        f"{role or _rights(path)[1]} on it."
    )


def _message_of(message: Any) -> Message:
    published = timestamp(message.publish_time.ToMicroseconds())
    return Message(message.data, dict(message.attributes), message.message_id, published)


def _batches(messages: Iterable[Message | Response]) -> Iterator[list[Message | Response]]:
    batch: list[Message | Response] = []
    total = 0
    for message in messages:
        size = len(message.data) + len(repr(message.attributes).encode())
        if batch and (len(batch) == MAX_MESSAGES or total + size > _PUBLISH_BYTES):
            yield batch
            batch, total = [], 0
        batch.append(message)
        total += size
    if batch:
        yield batch
