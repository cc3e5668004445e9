"""Loopback servers for the sources to read, and a plain view of what they return."""

import json
import math
import ssl
import subprocess
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import NamedTuple

from rackwatch.collectors import sources
from rackwatch.collectors.setup import Setup
from rackwatch.core.blocks import Block
from rackwatch.core.settings.base import parse
from rackwatch.core.settings.site import Site

NOW = 1_800_000_000_000


class Request(NamedTuple):
    method: str
    path: str
    headers: dict
    body: bytes


@contextmanager
def web_server(answer, tls=None):
    """`answer(request)` gives a status, a body and perhaps headers. Yields the URL."""

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"
        disable_nagle_algorithm = True

        def do_GET(self):
            sent = self.rfile.read(int(self.headers.get("content-length", 0)))
            status, body, *more = answer(Request(self.command, self.path, self.headers, sent))
            body = body.encode() if isinstance(body, str) else json.dumps(body).encode()
            self.send_response(status)
            for name, value in {"Content-Length": len(body), **(more[0] if more else {})}.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(body)

        do_POST = do_DELETE = do_GET

        def log_message(self, *_):
            pass

    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    if tls:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(*tls)
        server.socket = context.wrap_socket(server.socket, server_side=True)
    threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
    try:
        yield f"{'https' if tls else 'http'}://127.0.0.1:{server.server_port}"
    finally:
        server.shutdown()
        server.server_close()


def certificate(folder):
    """A certificate for the loopback address that is its own CA, and its key."""
    pem, key = folder / "ca.pem", folder / "key.pem"
    command = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2"
    command += " -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    subprocess.run([*command.split(), "-out", pem, "-keyout", key], check=True, capture_output=True)
    return pem, key


def make(name, agent, directory=Path(), **setup):
    """The sources of one kind that an agent with these settings would poll."""
    site = parse(Site, {"agent": agent}, directory=directory)
    return [polled.source for polled in sources.make(name, Setup(site, "n001", **setup))]


def values(items):
    """Each device's metrics that are not missing."""
    found = {}
    for block in (item for item in items if isinstance(item, Block)):
        for index, row in zip(block.device_index, block.values.tolist(), strict=True):
            pairs = zip(block.schema.metrics, row, strict=True)
            known = {metric: value for metric, value in pairs if not math.isnan(value)}
            found.setdefault(block.devices[index], {}).update(known)
    return found


def times(items):
    return {int(ms) for item in items if isinstance(item, Block) for ms in item.time_ms}
