"""The Lua scripts, which are shipped in lua/."""

from hashlib import sha1
from importlib import resources
from typing import NamedTuple

_FOLDER = resources.files(__package__) / "lua"


class Source(NamedTuple):
    text: bytes
    sha: bytes


class Script:
    def __init__(
        self,
        name: str,
        *,
        using: tuple[str, ...] = (),
        resendable: bool = True,
        replicated: tuple[int, ...] = (),
    ) -> None:
        # Redis reads a script's flags from its first line, so shared code goes after that.
        first_line, _, rest = _read(name).partition(b"\n")
        body = [*map(_read, using), rest]
        self.source = _joined(first_line, b"local past_seal = false", *body)
        self.source_past_seal = _joined(first_line, b"local past_seal = true", *body)
        #: Whether running it twice does no more than running it once.
        self.resendable = resendable
        #: The answers that hold only once every replica that could take over has the write.
        self.replicated = replicated


def _read(name: str) -> bytes:
    return (_FOLDER / f"{name}.lua").read_bytes()


def _joined(*parts: bytes) -> Source:
    text = b"\n".join(parts)
    return Source(text, sha1(text, usedforsecurity=False).hexdigest().encode())
