"""An agent's request gets the same answers by the shortcut as through ASGI."""

import http.client
import json
import re
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from urllib.parse import urlsplit

import pytest

from rackwatch.collectors.http_sink import HttpSink
from rackwatch.core import frames
from rackwatch.core.records import Tick
from tests.support.serving import Serving, body_of, power

TOKEN = "a-token-of-this-test"


@pytest.fixture(scope="module")
def service(tmp_path_factory):
    with Serving(tmp_path_factory.mktemp("service"), RACKWATCH_TOKEN=TOKEN) as service:
        yield service


def connect(service):
    return socket.create_connection(("127.0.0.1", urlsplit(service.url).port), timeout=60)


def request(body, *more, token=TOKEN, line="POST /api/v1/ingest HTTP/1.1"):
    lines = [line, "Host: localhost", f"Authorization: Bearer {token}", *more]
    return "\r\n".join([*lines, f"Content-Length: {len(body)}", "", ""]).encode() + body


def answer(connection):
    with closing(http.client.HTTPResponse(connection)) as response:
        response.begin()
        headers = {name: value for name, value in response.getheaders() if name != "date"}
        assert response.getheader("date")
        return response.status, headers, json.loads(response.read())


def all_answers(connection):
    """Each status and the start of its body, until the server closes the connection."""
    with connection.makefile("rb") as stream:
        return re.findall(rb'HTTP/1.1 (\d+).*?\r\n\r\n\{"(\w+)":(\d*)', stream.read(), re.DOTALL)


@pytest.mark.parametrize(
    ("status", "body", "more", "token"),
    [
        (200, lambda: body_of(power("good", [1, -1, 3])), [], TOKEN),
        (200, lambda: body_of(power("mixed", [1]), Tick(1)), [], TOKEN),
        (400, lambda: body_of(power("damaged", [1]))[:-1], [], TOKEN),
        (400, lambda: b"no frames", [], TOKEN),
        (401, lambda: body_of(power("stranger", [1])), [], "another"),
        (403, lambda: body_of(power("page", [1])), ["Origin: http://elsewhere"], TOKEN),
        (415, lambda: body_of(power("packed", [1])), ["Content-Encoding: br"], TOKEN),
    ],
)
def test_either_way_has_the_same_answer(service, status, body, more, token):
    body = body()
    with connect(service) as connection:
        connection.sendall(request(body, *more, token=token))
        short = answer(connection)
        long_way = "POST /api/v1/ingest? HTTP/1.1"
        connection.sendall(request(body, *more, token=token, line=long_way))
        assert answer(connection) == short
    assert short[0] == status


def test_requests_sent_together_are_answered_in_order(service):
    bodies = [body_of(power("eager", [1] * count)) for count in (1, 2, 3)]
    missing = request(b"", line="GET /api/v1/nothing HTTP/1.1")
    sent = request(bodies[0]), missing, request(bodies[1]), request(bodies[2], "Connection: close")
    with connect(service) as connection:
        connection.sendall(b"".join(sent))
        assert all_answers(connection) == [
            (b"200", b"samples", b"1"),
            (b"404", b"error", b""),
            (b"200", b"samples", b"2"),
            (b"200", b"samples", b"3"),
        ]


@pytest.mark.parametrize("missing_bytes", [1, 40, None])
def test_a_request_may_come_in_pieces(service, missing_bytes):
    body = body_of(power("slow", [1, 2]))
    whole, cut = request(body), -(missing_bytes or len(body))
    with connect(service) as slow, connect(service) as other:
        for _ in range(2):
            slow.sendall(whole[:cut])
            other.sendall(whole)  # By its answer, the server has read the first piece.
            assert answer(other)[2]["samples"] == 2
            slow.sendall(whole[cut:])
            assert answer(slow)[2]["samples"] == 2


def test_a_sender_that_leaves_costs_no_other_its_answer(service):
    def send(number):
        with connect(service) as connection:
            connection.sendall(request(body_of(power(f"n{number}", [1] * number))))
            return answer(connection)[2]["samples"] if number % 2 else None

    with ThreadPoolExecutor(20) as pool:
        assert list(pool.map(send, range(1, 41)))[::2] == list(range(1, 41, 2))
    assert "Traceback" not in service.output


def test_the_agent_sends_a_request_in_one_piece(service, monkeypatch):
    pieces, send = [], http.client.HTTPConnection.send
    monkeypatch.setattr(
        http.client.HTTPConnection, "send", lambda own, data: (pieces.append(data), send(own, data))
    )
    [frame] = frames.encode(power("agent", [1]))
    with closing(HttpSink(service.url, lambda: TOKEN, None)) as sink:
        sink.send([frame])
        sink.send([frame])
    assert len(pieces) == 2
    assert all(piece.startswith(b"POST ") and piece.endswith(frame[1]) for piece in pieces)
