"""A relay on loopback that delivers every request, and loses some of the replies."""

import random
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx


class LossyRelay(ThreadingHTTPServer):
    request_queue_size = 128

    def __init__(self, upstreams, loss):
        super().__init__(("127.0.0.1", 0), _Forward)
        self.address = f"http://127.0.0.1:{self.server_port}"
        self.upstreams, self.loss = upstreams, loss
        self.random = random.Random(0)
        self.client = httpx.Client(timeout=60)
        #: The upstream and the path of each lost reply.
        self.lost = []
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()

    def __exit__(self, *exception):
        self.shutdown()
        self.server_close()
        self.client.close()


class _Forward(BaseHTTPRequestHandler):
    def do_POST(self):
        relay = self.server
        upstream = relay.random.choice(relay.upstreams)
        body = self.rfile.read(int(self.headers["content-length"]))
        reply = relay.client.post(upstream + self.path, content=body, headers=self.headers.items())
        if relay.random.random() < relay.loss:
            relay.lost.append((upstream, self.path))
            return
        self.send_response_only(reply.status_code)
        for name, value in reply.headers.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(reply.content)
