"""A request's line and headers, and the key in them."""

import re
from collections.abc import Sequence

from onceward._base.errors import InvalidInput
from onceward._core.keys.outcome import Headers
from onceward._core.keys.request import MAX_KEY_LENGTH

KEY_HEADER = "Idempotency-Key"

_STRING = r'"((?:[^"\\]|\\["\\])*+)"'
#: One member of a list: an RFC 8941 string, whose parameters mean nothing to us, or bare text.
_MEMBER = re.compile(
    rf"[ \t]*+(?:{_STRING}(?:; *[a-z*][a-z0-9_.*-]*+(?:=(?:{_STRING}|[^ ;,\"]++))?)*+[ \t]*+"
    r"|([^,]*+))(?:,|\Z)"
)
_REQUEST_ID_HEADERS = (
    b"x-request-id",
    b"request-id",
    b"x-correlation-id",
    b"traceparent",
    b"x-amzn-trace-id",
    b"x-cloud-trace-context",
)
_MAX_REQUEST_ID_BYTES = 128


class InvalidKey(InvalidInput):
    code = "idempotency_key_invalid"


class MissingKey(InvalidInput):
    code = "idempotency_key_missing"


def lowered(headers: Headers) -> Headers:
    return [(name.lower(), value) for name, value in headers]


class Head:
    """A request without its body. Header names are in lower case, and the path is decoded."""

    __slots__ = ("headers", "joined", "last", "method", "path", "query")

    def __init__(self, method: str, path: str, query: bytes, headers: Headers) -> None:
        last = dict(headers)
        if not b"".join(last).islower():
            last = dict(headers := lowered(headers))
        self.method = method
        self.path = path
        self.query = query
        self.headers = headers
        #: The last value of each header.
        self.last = last
        #: All lines of each header as one, as WSGI servers and some gateways give them.
        self.joined = last if len(last) == len(headers) else _joined(headers)

    def key(self, names: Sequence[bytes] = (b"idempotency-key",)) -> str | None:
        """The key in the first of these headers that was sent, however it is spelled."""
        for name in names:
            if name in self.joined:
                return _parse_key(name, self.joined[name])
        return None

    def declared_length(self) -> int:
        length = self.last.get(b"content-length", b"")
        return int(length[:20]) if length.isdigit() else 0

    def request_id(self) -> str | None:
        """What finds this request in the logs or traces of the service."""
        for name in _REQUEST_ID_HEADERS:
            if name in self.last:
                return self.last[name][:_MAX_REQUEST_ID_BYTES].decode(errors="replace")
        return None


def _joined(headers: Headers) -> dict[bytes, bytes]:
    lines: dict[bytes, list[bytes]] = {}
    for name, value in headers:
        lines.setdefault(name, []).append(value)
    return {name: b",".join(values) for name, values in lines.items()}


def check_key(key: str) -> str:
    if not 1 <= len(key) <= MAX_KEY_LENGTH:
        raise InvalidKey(
            f"An idempotency key has 1 to {MAX_KEY_LENGTH} characters, not {len(key)}."
        )
    return key


def _parse_key(name: bytes, sent: bytes) -> str:
    try:
        text = sent.decode().strip(" \t")
    except UnicodeDecodeError:
        raise InvalidKey(f"The {name.decode().title()} is not valid UTF-8. Use ASCII.") from None
    if "," not in text and text[:1] != '"':
        return check_key(text)
    keys = {
        member[3].rstrip(" \t") if member[1] is None else re.sub(r"\\(.)", r"\1", member[1])
        for member in _MEMBER.finditer(text)
        if member[0]
    }
    if len(keys) > 1:
        raise InvalidKey(
            f"The request has several different keys in {name.decode().title()}. Send one, and "
            "put it in double quotes if it holds a comma."
        )
    return check_key(keys.pop())
