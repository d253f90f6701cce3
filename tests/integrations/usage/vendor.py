"""A receiver of forwarded events, whose answers a test chooses."""

import json
import threading
from contextlib import closing, contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from onceward._integrations.files.forwarding import Forwarder


class Ingest(BaseHTTPRequestHandler):
    def do_POST(self):
        vendor = self.server
        batch = json.loads(self.rfile.read(int(self.headers["content-length"])))
        vendor.requests.append((self.path, self.headers["authorization"], batch))
        status = vendor.answer(batch)
        if status == 200:
            vendor.received += batch
        body = b'{"message": "No, thank you."}'
        self.send_response(status)
        self.send_header("content-length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *arguments):
        pass


@contextmanager
def receiving():
    with ThreadingHTTPServer(("127.0.0.1", 0), Ingest) as server:
        server.address = f"http://127.0.0.1:{server.server_port}"
        server.requests, server.received, server.answer = [], [], lambda batch: 200
        threading.Thread(target=server.serve_forever, args=(0.02,)).start()
        yield server
        server.shutdown()


def forward(once, address, token=None, report=lambda message: None, **options):
    forwarder = Forwarder(once, address, token, None, report, **options)
    with closing(forwarder.remote):
        forwarder.run(follow=False)
    return forwarder.counts.sent, forwarder.counts.refused
