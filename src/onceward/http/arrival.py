"""What the policy needs from a door, for one request."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

from onceward.http.body import Body
from onceward.http.head import Head
from onceward.keys.outcome import Outcome

Callback = Callable[[Any], object]


class Arrival(ABC):
    """A request at a door, which closes it once the reply is over."""

    def __init__(self, head: Head) -> None:
        self.head = head
        self.body: Body | None = None

    @abstractmethod
    async def read(self, body: Body) -> None:
        """Move the client's upload into `body`."""

    @abstractmethod
    def rewind(self) -> None:
        """Let the next reader of the request have its body from the start."""

    @abstractmethod
    async def identify(self, caller: Callback) -> object:
        """Call `caller=` with the framework's own request."""

    @abstractmethod
    async def reconcile(self, on_crash: Callback) -> Outcome | object:
        """Call `on_crash=` likewise. Gives its response as an outcome, or what else it gave."""

    def close(self) -> None:
        if self.body is not None:
            self.body.close()
