"""A loopback stand-in for a service that takes webhooks."""

import json
import ssl
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple


class Request(NamedTuple):
    path: str
    headers: object
    body: bytes

    @property
    def json(self):
        return json.loads(self.body)


class Reply(NamedTuple):
    status: int = 202
    body: str = "{}"
    headers: tuple = ()


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        request = Request(
            self.path, self.headers, self.rfile.read(int(self.headers["Content-Length"]))
        )
        self.server.requests.append(request)
        if (reply := self.server.answer(request)) is None:
            return
        self.send_response(reply.status)
        for header in (*reply.headers, ("Content-Length", len(reply.body.encode()))):
            self.send_header(*header)
        self.end_headers()
        self.wfile.write(reply.body.encode())

    def log_message(self, *_):
        pass


class Receiver(ThreadingHTTPServer):
    """Keeps each request. Replace `answer` to change the reply; None drops the connection."""

    def __init__(self, certificate=None):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"{'https' if certificate else 'http'}://127.0.0.1:{self.server_port}"
        self.requests = []
        self.answer = lambda _: Reply()
        if certificate:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(certificate)
            self.socket = context.wrap_socket(self.socket, server_side=True)

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    @property
    def messages(self):
        return [request.json for request in self.requests]
