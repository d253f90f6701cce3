"""What a key keeps beside its fingerprint.

A fingerprint also seeds derived keys, so its form never changes. Whatever else is compared or shown
goes here. Every field has a default, so that records of any release can be read.
"""

import msgspec
from msgspec import Struct

from onceward.keys.outcome import Outcome


class Details(Struct, omit_defaults=True, gc=False):
    #: A digest of whatever else a retry must repeat. None if the first request left none.
    compared: bytes | None = None
    #: A digest of the host's name. It is compared only where both requests have one.
    host_digest: bytes | None = None
    #: The request's method and path, never its query.
    method: str | None = None
    path: str | None = None
    #: The request or trace id that came in its headers.
    request_id: str | None = None
    #: Whether the proxy holds it, so that a guard in the service behind must not wait for it.
    proxied: bool = False
    #: The reply that the first client got while the application was still running.
    reply: Outcome | None = None
    #: Why the attempt stopped, where that is known.
    cause: str | None = None


encode_details = msgspec.msgpack.Encoder().encode
_decode = msgspec.msgpack.Decoder(Details).decode


def decode_details(stored: bytes) -> Details:
    return _decode(stored) if stored else Details()
