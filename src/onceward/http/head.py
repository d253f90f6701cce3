"""What a request's line and headers say about its key and its sender."""

import re
from collections.abc import Iterable
from functools import lru_cache

from onceward.errors import InvalidInput
from onceward.fingerprint import digest
from onceward.keys.outcome import Headers
from onceward.keys.request import MAX_KEY_LENGTH, NO_HEADER_CREDENTIALS

_KEY_HEADER = b"idempotency-key"
_CREDENTIAL_NAME = re.compile(rb"auth|key|token|secret|session|passw|credential|jwt")
_QUOTED = re.compile(r'"((?:[^"\\]|\\["\\])*)"')


class InvalidKey(InvalidInput):
    code = "idempotency_key_invalid"


class MissingKey(InvalidInput):
    code = "idempotency_key_missing"


def lowered(headers: Iterable[tuple[bytes, bytes]]) -> Headers:
    """The headers, named in lower case. They nearly always are, and looking is cheaper."""
    listed = list(headers)
    if b"".join(dict(listed)).islower():
        return listed
    return [(name.lower(), value) for name, value in listed]


class Head:
    """A request without its body. Header names are in lower case, and the path is decoded."""

    __slots__ = ("headers", "last", "method", "path", "query")

    def __init__(self, method: str, path: str, query: bytes, headers: Headers) -> None:
        self.method = method
        self.path = path
        self.query = query
        self.headers = headers
        #: The last value of each header.
        self.last = dict(headers)

    def key(self) -> str | None:
        """The idempotency key. Bare and quoted spellings are the same key."""
        sent = self.last.get(_KEY_HEADER)
        if sent is None:
            return None
        if len(self.last) < len(self.headers) and any(
            name == _KEY_HEADER and value != sent for name, value in self.headers
        ):
            raise InvalidKey("The request has several Idempotency-Key headers. Send one.")
        try:
            key = sent.decode().strip(" \t")
        except UnicodeDecodeError:
            raise InvalidKey("The Idempotency-Key is not valid UTF-8. Use ASCII.") from None
        if key[:1] == '"' and (quoted := _QUOTED.fullmatch(key)):
            key = re.sub(r"\\(.)", r"\1", quoted[1])
        if not 1 <= len(key) <= MAX_KEY_LENGTH:
            raise InvalidKey(
                f"An Idempotency-Key has 1 to {MAX_KEY_LENGTH} characters, not {len(key)}."
            )
        return key

    def declared_length(self) -> int:
        length = self.last.get(b"content-length", b"")
        return int(length[:20]) if length.isdigit() else 0

    def credentials(self, salt: str) -> bytes:
        """Digests of everything that could identify the sender, as `KeyRequest` takes them."""
        secrets = [header for header in self.headers if is_credential(header[0])]
        first = digest(salt, sorted(secrets)) if secrets else b""
        if b"cookie" not in self.last:
            return first
        cookies = {
            digest(salt, cookie.strip())
            for name, line in self.headers
            if name == b"cookie"
            for cookie in line.split(b";")
            if cookie.strip()
        }
        return (first or NO_HEADER_CREDENTIALS) + b"".join(sorted(cookies)) if cookies else first


@lru_cache(maxsize=512)
def is_credential(name: bytes) -> bool:
    return name != _KEY_HEADER and _CREDENTIAL_NAME.search(name) is not None
