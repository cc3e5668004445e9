"""ClickHouse's HTTP interface in front of chDB, on loopback, in a process of its own.

It stands in for a server: the engine and the client are real, and what lies between is as much of
the HTTP interface as the client uses. It has no replication and no users beyond one password.
Given a `config` from `shards.py`, it stands in for a cluster, or a server with a user's rights.
"""

import argparse
import base64
import email
import re
import ssl
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qsl, urlsplit

USER, PASSWORD = "rackwatch", "correct horse: battery"
MAX_FIELD_BYTES = 128 * 1024  # A server's `http_max_field_value_size`.

TRANSPORT = {
    "buffer_size",
    "client_protocol_version",
    "query_id",
    "send_progress_in_http_headers",
    "wait_end_of_query",
}


class Bridge:
    """Starts the process. After `kill`, `start` brings it back on the same port and data."""

    def __init__(self, directory, certificate=None, config=None):
        self.directory, self.certificate, self.config, self.port = directory, certificate, config, 0
        self.start()

    def start(self):
        command = [sys.executable, "-m", __name__, str(self.directory), str(self.port)]
        if self.certificate:
            command.append(str(self.certificate))
        if self.config:
            command += ["--config", str(self.config)]
        root = Path(__file__).parents[2]
        self.process = subprocess.Popen(command, stdout=subprocess.PIPE, cwd=root)
        self.port = int(self.process.stdout.readline())

    def kill(self):
        self.process.kill()
        self.process.communicate()

    @property
    def url(self):
        return f"{'https' if self.certificate else 'http'}://127.0.0.1:{self.port}"

    def __enter__(self):
        return self

    def __exit__(self, *_):
        if self.process.returncode is None:
            self.kill()


def quoted(text):
    return "'" + text.replace("\\", "\\\\").replace("'", "\\'") + "'"


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        fields = dict(parse_qsl(urlsplit(self.path).query, keep_blank_values=True))
        body = self.read_body()
        if (content_type := self.headers.get("Content-Type", "")).startswith("multipart/"):
            form = email.message_from_bytes(f"Content-Type: {content_type}\n\n".encode() + body)
            for part in form.get_payload():
                name = part.get_param("name", header="Content-Disposition")
                fields[name] = part.get_payload(decode=True).decode()
            body = b""
        login = "Basic " + base64.b64encode(f"{USER}:{PASSWORD}".encode()).decode()
        try:
            if self.headers.get("Authorization") != login:
                raise RuntimeError("Code: 516. Authentication failed. (AUTHENTICATION_FAILED)")
            if any(len(value.encode()) > MAX_FIELD_BYTES for value in fields.values()):
                raise RuntimeError("Code: 1000. HTML Form Exception: Field value too long")
            self.reply(200, self.execute(fields, body), {})
        except RuntimeError as error:
            code = re.search(r"Code: (\d+)", str(error))
            self.reply(500, str(error).encode(), {"X-ClickHouse-Exception-Code": code[1]})

    do_GET = do_POST

    def read_body(self):
        if self.headers.get("Transfer-Encoding") != "chunked":
            return self.rfile.read(int(self.headers.get("Content-Length", 0)))
        chunks = []
        while size := int(self.rfile.readline(), 16):
            chunks.append(self.rfile.read(size))
            self.rfile.readline()
        self.rfile.readline()
        return b"".join(chunks)

    def execute(self, fields, body):
        text = (fields.pop("query") + "\n").encode() + body if "query" in fields else body
        parameters = {key[6:]: fields.pop(key) for key in list(fields) if key.startswith("param_")}
        database = fields.pop("database", None)
        fields.pop("prefer_localhost_replica", None)  # Emulated shards have no other way in.
        settings = sorted(f"{key} = {quoted(fields[key])}" for key in fields.keys() - TRANSPORT)
        with self.session(database, ", ".join(settings)) as session:
            if insert := re.match(rb"(INSERT INTO [^\n]*) FORMAT (\w+)\n", text):
                with tempfile.NamedTemporaryFile() as rows:
                    rows.write(text[insert.end() :])
                    rows.flush()
                    target, form = insert[1].decode(), insert[2].decode()
                    session.query(f"{target} FROM INFILE {quoted(rows.name)} FORMAT {form}")
                return b""
            return self.server.run(session, text.decode(), params=parameters).bytes()

    @contextmanager
    def session(self, database, settings):
        """Kept for the next request like this one, since setting it up costs more than a query."""
        idle = self.server.idle_sessions.setdefault((database, settings), [])
        try:
            session = idle.pop()
        except IndexError:
            session = self.server.connect()
            if database:
                session.query(f"USE `{database}`")
            if settings:
                session.query(f"SET {settings}")
        try:
            yield session
        finally:
            idle.append(session)

    def reply(self, status, body, headers):
        self.send_response(status)
        for name, value in {**headers, "Content-Length": len(body)}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


def main():
    import chdb

    from tests.support.shards import Emulation

    parser = argparse.ArgumentParser()
    parser.add_argument("directory")
    parser.add_argument("port", type=int)
    parser.add_argument("certificate", nargs="?", help="PEM, with its key")
    parser.add_argument("--config")
    arguments = parser.parse_args()
    server = ThreadingHTTPServer(("127.0.0.1", arguments.port), Handler)
    engine = arguments.directory
    server.run = lambda session, sql, **options: session.query(sql, "TabSeparated", **options)
    if arguments.config:
        engine += f"?config-file={arguments.config}"
        server.run = Emulation(arguments.config).run
    server.connect = lambda: chdb.connect(engine)
    server.idle_sessions = {}
    server.keeps_the_engine_open = server.connect()
    if arguments.certificate:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(arguments.certificate)
        server.socket = context.wrap_socket(server.socket, server_side=True)
    print(server.server_port, flush=True)
    server.serve_forever()


if __name__ == "__main__":
    main()
