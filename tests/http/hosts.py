"""Real servers on threads of the test's process. Each test puts its own application in."""

import socket
import threading

import uvicorn
from werkzeug.serving import make_server

from tests.support.processes import eventually


class AsgiHost:
    def __init__(self, **options):
        async def dispatch(scope, receive, send):
            await self.app(scope, receive, send)

        listener = socket.create_server(("127.0.0.1", 0))
        self.port = listener.getsockname()[1]
        self.address = f"http://127.0.0.1:{self.port}"
        config = uvicorn.Config(dispatch, lifespan="off", log_config=None, ws="none", **options)
        self._server = uvicorn.Server(config)
        self._thread = threading.Thread(target=self._server.run, args=([listener],), daemon=True)
        self._thread.start()
        eventually(lambda: self._server.started)

    def is_connected_to(self, address):
        return any(each.client == address for each in list(self._server.server_state.connections))

    def stop(self):
        self._server.should_exit = self._server.force_exit = True
        self._thread.join(30)


class WsgiHost:
    def __init__(self):
        def dispatch(environ, start_response):
            self._requests.append(threading.current_thread())
            return self.app(environ, start_response)

        self._requests = []
        self._server = make_server("127.0.0.1", 0, dispatch, threaded=True)
        self.port = self._server.port
        self.address = f"http://127.0.0.1:{self.port}"
        threading.Thread(target=self._server.serve_forever, daemon=True).start()

    def is_connected_to(self, address):
        """It has nothing that watches a connection, so it learns of a reset when it next writes."""
        return False

    def until_idle(self):
        """Werkzeug closes a response, and Django its connection, after the client has the reply."""
        while self._requests:
            self._requests.pop().join(30)

    def stop(self):
        self._server.shutdown()
        self._server.server_close()
