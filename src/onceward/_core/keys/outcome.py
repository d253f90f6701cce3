"""What an attempt ended in. Functions and HTTP share one form, so one set of tools serves both."""

import msgspec
from msgspec import Struct

from onceward._store.cipher import in_clear

#: A longer body is not kept. Its key is still done, and never runs again.
MAX_RESULT_BYTES = 1024 * 1024

Headers = list[tuple[bytes, bytes]]


class Outcome(Struct, array_like=True, gc=False):
    """What a key's work ended in: an HTTP reply, or a function's result in the same form."""

    #: A function's result is 200 with JSON, and its exception is 500.
    status: int
    #: Names are in lower case.
    headers: Headers
    #: None if the body was not kept.
    body: bytes | None

    @property
    def failed(self) -> bool:
        """Whether it is an exception or a 5xx."""
        return self.status >= 500


#: An operator has released a key whose steps are kept, so the same request may go on with them.
RELEASED = Outcome(0, [], None)

encode_outcome = msgspec.msgpack.Encoder().encode
_decode = msgspec.msgpack.Decoder(Outcome).decode


def decode_outcome(stored: bytes) -> Outcome:
    return _decode(in_clear(stored))
