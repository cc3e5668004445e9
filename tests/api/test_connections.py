"""Connections that stand still: none is kept for ever, and none holds up a stop."""

import logging
import socket
import ssl
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from urllib.parse import urlsplit

import pytest

from rackwatch.api import sent_bodies
from rackwatch.api.server import serve
from rackwatch.pipeline.service import Service
from tests.api.test_shortcut import TOKEN, answer, request
from tests.collectors.endpoints import certificate
from tests.support.serving import body_of, eventually, power


@contextmanager
def serving(folder):
    """Gives a way to connect by TLS, the event that stops the service, and its end."""
    certificate(folder)
    (folder / "site.yaml").write_text("server: {tls: {cert_file: ca.pem, key_file: key.pem}}")
    trust = ssl.create_default_context(cafile=folder / "ca.pem")
    urls, stop = [], threading.Event()

    def connect():
        plain = socket.create_connection(("127.0.0.1", urlsplit(urls[0]).port), timeout=30)
        return trust.wrap_socket(plain, server_hostname="127.0.0.1")

    service = Service(folder / "site.yaml", folder / "data", ["api"])
    with ThreadPoolExecutor(1) as pool:
        served = pool.submit(serve, service, "127.0.0.1:0", on_ready=urls.append, stop=stop)
        try:
            eventually(lambda: urls)
            yield connect, stop, served
        finally:
            stop.set()


@pytest.fixture(autouse=True)
def _token(monkeypatch):
    monkeypatch.setenv("RACKWATCH_TOKEN", TOKEN)


def test_a_body_that_never_comes_is_timed_out(tmp_path, monkeypatch):
    monkeypatch.setattr(sent_bodies, "BODY_TIMEOUT_S", 0)
    with serving(tmp_path) as (connect, _, _), connect() as sender:
        sender.sendall(request(b"x")[:-1])
        assert answer(sender)[0] == 408


def test_a_stop_waits_for_a_request_but_for_no_client_to_hang_up(tmp_path, caplog):
    body = body_of(power("n1", [1, 2]))
    with serving(tmp_path) as (connect, stop, served), connect() as idle, connect() as busy:
        busy.sendall(request(body)[: -len(body)])
        idle.sendall(request(body))  # By its answer, the server has read the other's head.
        assert answer(idle)[0] == 200
        stop.set()
        assert idle.recv(1) == b""
        busy.sendall(body)
        assert answer(busy)[2]["samples"] == 2
        served.result()
    # uvicorn logs an error if it has to give up waiting.
    assert [each.message for each in caplog.records if each.levelno >= logging.ERROR] == []
