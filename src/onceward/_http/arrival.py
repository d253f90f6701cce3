"""What the policy needs from a framework, for one request."""

from abc import ABC, abstractmethod

from onceward._core.keys.attempt import Attempt
from onceward._core.keys.outcome import Headers, Outcome
from onceward._http.body import Body
from onceward._http.head import Head
from onceward._http.options import Callback


class Arrival(ABC):
    """A request at a guard, which closes it once the reply is over."""

    def __init__(self, head: Head) -> None:
        self.head = head
        #: None until the policy has needed it.
        self.body: Body | None = None

    @abstractmethod
    def claimed(self, key: str | None) -> Attempt | None:
        """The attempt of a guard that this request has passed, unless it has another key."""

    @abstractmethod
    async def read(self, body: Body) -> None:
        """Move the client's upload into `body`."""

    @abstractmethod
    def rewind(self) -> None:
        """Let the next reader of the request have its body from the start."""

    @abstractmethod
    async def call(self, callback: Callback) -> object:
        """Call `caller=`, `key=` or `fingerprint=` with the framework's own request."""

    @abstractmethod
    async def reconcile(self, on_crash: Callback) -> Outcome | object:
        """Call `on_crash=` likewise. Gives its response as an outcome, or what else it gave."""

    async def preflight(self, headers: Headers) -> Headers:
        """The headers with which the application answers an OPTIONS request that has these.

        A guard on a route is inside any CORS middleware, and has no need to ask.
        """
        return []

    def close(self) -> None:
        if self.body is not None:
            self.body.close()
