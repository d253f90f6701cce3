"""The Lua scripts, which are shipped in lua/."""

from hashlib import sha1
from importlib import resources

_FOLDER = resources.files(__package__) / "lua"


class Script:
    def __init__(
        self,
        name: str,
        *,
        using: tuple[str, ...] = (),
        resendable: bool = True,
        replicated: bool = False,
    ) -> None:
        # Redis reads a script's flags from its first line, so shared code goes after that.
        first_line, _, rest = _read(name).partition(b"\n")
        self.source = b"\n".join([first_line, *map(_read, using), rest])
        self.sha = sha1(self.source, usedforsecurity=False).hexdigest().encode()
        #: Whether running it twice does no more than running it once.
        self.resendable = resendable
        #: Whether an answer of 1 holds only once every replica that could take over has the write.
        self.replicated = replicated


def _read(name: str) -> bytes:
    return (_FOLDER / f"{name}.lua").read_bytes()
