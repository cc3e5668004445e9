#!/usr/bin/env python3
"""Receives Rackwatch's signed pages, and tells the facility of each coolant leak.

    facility-webhook.py --secret-file hook.key -- /usr/local/bin/notify-facility

The command gets the page as JSON on its standard input. If it fails, Rackwatch sends the page
again. This needs only Python's standard library; across a network, put a TLS proxy in front.
"""

import argparse
import base64
import hmac
import json
import subprocess
import time
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from threading import Lock

TOLERANCE_S = 300  # An older request may be a recording of a real one.
MAX_BODY_BYTES = 16 << 20
COMMAND_TIMEOUT_S = 30


def read_key(path):
    secret = path.read_text().strip()
    return base64.b64decode(secret[6:]) if secret.startswith("whsec_") else secret.encode()


def is_authentic(key, headers, body):
    message_id, timestamp = headers.get("Webhook-Id", ""), headers.get("Webhook-Timestamp", "")
    if not timestamp.isdecimal() or abs(time.time() - float(timestamp)) > TOLERANCE_S:
        return False
    digest = hmac.digest(key, f"{message_id}.{timestamp}.".encode() + body, "sha256")
    expected = b"v1," + base64.b64encode(digest)
    return hmac.compare_digest(headers.get("Webhook-Signature", "").encode(), expected)


class Receiver(BaseHTTPRequestHandler):
    timeout = 10

    def do_POST(self):
        self.send_response(self.receive())
        self.send_header("Content-Length", "0")
        self.end_headers()

    def receive(self):
        length = self.headers.get("Content-Length", "")
        if not length.isdecimal() or float(length) > MAX_BODY_BYTES:
            return HTTPStatus.BAD_REQUEST
        body = self.rfile.read(int(length))
        if not is_authentic(self.server.key, self.headers, body):
            return HTTPStatus.UNAUTHORIZED
        page = json.loads(body)
        if page["type"] != "page":
            return HTTPStatus.BAD_REQUEST  # A 2xx would tell Rackwatch that a drain was made.
        # An update is news of the drain, for a leak that the facility has already been told of.
        if page["kind"] != "coolant.leak" or page["event"] not in ("trigger", "escalate"):
            return HTTPStatus.NO_CONTENT
        return self.tell_once(self.headers["Webhook-Id"], body)

    def tell_once(self, message_id, body):
        with self.server.lock:
            if message_id not in self.server.told:
                try:
                    command = self.server.command
                    subprocess.run(command, input=body, check=True, timeout=COMMAND_TIMEOUT_S)
                except (OSError, subprocess.SubprocessError) as error:
                    self.log_error("the facility was not told: %s", error)
                    return HTTPStatus.SERVICE_UNAVAILABLE
                self.server.told.add(message_id)
        return HTTPStatus.NO_CONTENT


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--secret-file", type=Path, required=True, help="the same as Rackwatch's")
    parser.add_argument("--host", default="127.0.0.1")
    parser.add_argument("--port", type=int, default=8470)
    parser.add_argument("command", nargs="+", help="tells the facility; reads the page as JSON")
    options = parser.parse_args()
    try:
        key = read_key(options.secret_file)
    except (OSError, ValueError) as error:
        parser.error(f"cannot read the secret: {error}")
    if not key:
        parser.error(f"{options.secret_file} is empty")
    server = ThreadingHTTPServer((options.host, options.port), Receiver)
    server.key, server.command, server.told, server.lock = key, options.command, set(), Lock()
    print(f"listening on http://{options.host}:{server.server_port}", flush=True)
    server.serve_forever()


if __name__ == "__main__":
    main()
