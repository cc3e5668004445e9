"""The routes of one real process. Each test has nodes of its own."""

import gzip
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import replace
from urllib.parse import urlsplit

import numpy as np
import pytest
from prometheus_client.parser import text_string_to_metric_families

from rackwatch.api.sent_bodies import MAX_BODY_BYTES
from rackwatch.core import frames
from rackwatch.core.frames import cut
from rackwatch.core.records import Event
from rackwatch.core.times import now_ms, to_iso
from rackwatch.pipeline.store import MAX_POINTS
from tests.support.serving import Serving, body_of, eventually, power

MINUTE_MS = now_ms() // 60_000 * 60_000 - 600_000


@pytest.fixture(scope="module")
def service(tmp_path_factory):
    with Serving(tmp_path_factory.mktemp("service")) as service:
        service.send(power("stored", [100, 200, 600], MINUTE_MS + 2000), power("other", [1]))
        service.settle()
        yield service


def csv(node, *rows):
    lines = (f"{to_iso(time_ms)},{node},0,{cells}\n" for time_ms, cells in rows)
    return f"timestamp,node,gpu,power_w,our_own\n{''.join(lines)}".encode()


def begin_post(service, stated_bytes):
    """A connection that has sent its headers and none of its body."""
    connection = socket.create_connection(("127.0.0.1", urlsplit(service.url).port), timeout=30)
    head = f"POST /api/v1/ingest HTTP/1.1\r\nHost: localhost\r\nContent-Length: {stated_bytes}"
    connection.sendall(f"{head}\r\n\r\n".encode())
    return connection


def test_every_form_of_body_is_stored_once_however_often_it_is_sent(service):
    table = csv("table", (MINUTE_MS, "300,7"), (MINUTE_MS + 1000, "-1,8"))
    framed = body_of(power("framed", [5, 6]))
    for _ in range(2):
        for reply in (
            service.post(table, "text/csv; charset=utf-8"),
            service.post(gzip.compress(table), "text/csv", content_encoding="gzip"),
        ):
            assert reply.json() == {"samples": 3, "rejected": 1, "refused": []}
        for reply in (
            service.post(framed),
            service.post(iter([framed[:9], framed[9:]])),
            service.post(gzip.compress(framed), content_encoding="gzip"),
        ):
            assert reply.json() == {"samples": 2, "rejected": 0, "refused": []}
    assert service.post(csv("whole", (now_ms(), "1,1"), (0, "2,2")), "text/csv").status_code == 400
    service.settle()
    assert service.values("table/gpu0", "power_w") == [300]
    assert service.values("table/gpu0", "our_own") == [7, 8]
    assert service.values("framed/gpu0", "power_w") == [5, 6]
    assert service.values("whole/gpu0", "power_w") == []


def test_concurrent_senders_each_get_their_own_count(service):
    def send(count):
        return service.send(power(f"crowd{count % 20}", [1] * count))["samples"]

    with ThreadPoolExecutor(16) as pool:
        assert list(pool.map(send, range(1, 65))) == list(range(1, 65))


def test_a_corrupt_frame_is_named_and_set_aside_and_the_rest_go_on(service):
    corrupt = body_of(power("torn", [2]))[:-1] + b"?"
    reply = service.post(body_of(power("torn", [1])) + corrupt[:-9] + body_of(power("torn2", [3])))
    [refused] = reply.json()["refused"]
    assert (reply.status_code, reply.json()["samples"], refused["frame"]) == (200, 2, 1)
    assert service.get("status")["set_aside"][0]["reason"] == refused["reason"]


@pytest.mark.parametrize(
    ("body", "headers", "status", "cause"),
    [
        (b"", {}, 400, "no frames"),
        (b"timestamp,node\n", {}, 400, "Content-Type: text/csv"),
        (frames.MAGIC + b"\1", {}, 400, "cut short"),
        (frames.MAGIC + b"\1\0" + b"\xff" * 8, {}, 413, "the limit is"),
        (b"", {"content_type": "text/csv"}, 400, ""),
        (csv("n", (0, "1,1")), {"content_type": "text/csv"}, 400, "older than raw retention"),
        (csv("n", (2 * MINUTE_MS, "1,1")), {"content_type": "text/csv"}, 400, "future"),
        (b"plain", {"content_encoding": "gzip"}, 400, "not whole gzip"),
        (b"plain", {"content_encoding": "br"}, 415, "gzip or identity"),
        (gzip.compress(bytes(MAX_BODY_BYTES + 1), 1), {"content_encoding": "gzip"}, 413, "decompr"),
    ],
    ids=range(10),
)
def test_a_bad_body_is_refused_with_its_cause(service, body, headers, status, cause):
    reply = service.post(body, **headers)
    assert reply.status_code == status
    assert cause in reply.json()["error"]


def test_a_body_that_is_too_large_is_refused_before_it_is_sent(service):
    with begin_post(service, MAX_BODY_BYTES + 1) as connection:
        assert connection.recv(12) == b"HTTP/1.1 413"
    assert service.post(iter([bytes(2**20)] * 33)).status_code == 413


def test_large_bodies_share_a_budget_and_leave_room_for_small_ones(service):
    large = bytes(2**20)
    with ExitStack() as stalled:

        def full():
            # One at a time, since a probe can take the room that a stalled body was to have.
            stalled.enter_context(begin_post(service, MAX_BODY_BYTES))
            return service.post(large).headers.get("retry-after") == "1"

        eventually(full)
        assert service.send(power("small", [1]))["samples"] == 1
    eventually(lambda: service.post(large).status_code == 400)


@pytest.mark.parametrize("zone", ["Z", "%2B00:00", "+00:00", "+0000", "-00:00", ""])
def test_series_reads_any_spelling_of_a_zone(service, zone):
    start, end = (to_iso(MINUTE_MS + offset)[:19] + zone for offset in (1000, 2000))
    reply = service.http.get(
        f"/api/v1/series?device=stored/gpu0&metric=power_w&start={start}&end={end}"
    )
    points = [[to_iso(MINUTE_MS + 1000), 200], [to_iso(MINUTE_MS + 2000), 600]]
    assert reply.json() == {"points": points}


def test_series_averages_by_step_and_defaults_to_the_last_hour(service):
    series = service.get("series", device="stored/gpu0", metric="power_w", step=60)
    assert series == {"points": [[to_iso(MINUTE_MS), 300]]}
    assert service.values("' OR 1 --", "power_w`; --") == []


@pytest.mark.parametrize(
    ("query", "cause"),
    [
        ("series?metric=m", "device: Field required"),
        ("series?device=d&metric=m&start=noon", "start: 'noon' is not an ISO 8601 time"),
        ("series?device=d&metric=m&start=2026-02-02&end=2026-01-01", "before `start`"),
        ("series?device=d&metric=m&step=0", "`step`"),
        ("series?device=d&metric=m&step=nan", "`step`"),
        ("history?start=2026-02-02&end=2026-01-01", "before `start`"),
        ("incidents?limit=0", "limit: "),
        ("actions?cursor=x", "`cursor`"),
    ],
)
def test_a_bad_parameter_is_400_with_its_cause(service, query, cause):
    reply = service.http.get(f"/api/v1/{query}")
    assert reply.status_code == 400
    assert cause in reply.json()["error"]


def test_a_series_of_too_many_points_is_413(service):
    many = power("dense", [1] * (MAX_POINTS + 1))
    service.send(replace(many, time_ms=MINUTE_MS + np.arange(len(many))))
    query = {"device": "dense/gpu0", "metric": "power_w"}
    eventually(lambda: service.http.get("/api/v1/series", params=query).status_code == 413)


def test_history_streams_the_frames_of_the_chosen_owners(service):
    reply = service.http.get("/api/v1/history", params={"owner": ["stored", "absent"]})
    [block] = frames.Decoder().decode(cut(reply.content)).items
    assert (block.devices, block.values.ravel().tolist()) == (("stored/gpu0",), [100, 200, 600])


def test_incidents_come_in_pages_and_each_has_its_evidence(service):
    events = [Event(now_ms(), f"lost{number}/gpu0", "xid.79") for number in range(3)]
    service.send(*events)
    eventually(lambda: len(service.get("incidents", kind="gpu.lost")["items"]) == 3)
    first = service.get("incidents", kind="gpu.lost", limit=2)
    second = service.get("incidents", kind="gpu.lost", limit=2, cursor=first["next"])
    listed = {each["target"]: each for each in first["items"] + second["items"]}
    assert (sorted(listed), second["next"]) == ([event.device for event in events], None)
    incident = listed["lost0/gpu0"]
    assert service.get(f"incidents/{incident['id']}") == incident | {"merged_into": None}
    service.settle()
    evidence = service.http.get(f"/api/v1/incidents/{incident['id']}/evidence")
    assert frames.Decoder().decode(cut(evidence.content)).items == events[:1]
    for path in ("incidents/none", "incidents/none/evidence"):
        assert service.http.get(f"/api/v1/{path}").status_code == 404


def test_metrics_count_what_was_taken_in(service):
    def counted():
        families = text_string_to_metric_families(service.http.get("/metrics").text)
        samples = {sample.name: sample.value for each in families for sample in each.samples}
        return samples["rackwatch_ingest_samples_total"]

    before = counted()
    service.send(power("counted", [1, 2, 3]))
    assert counted() == before + 3


def test_without_a_token_other_sites_pages_are_kept_out(service):
    body = body_of(power("browser", [1]))
    assert service.post(body, origin=service.url).status_code == 200
    for origin in ("https://example.org", "null", "http://127.0.0.1:1"):
        assert service.post(body, origin=origin).status_code == 403
    for host, status in {"example.org": 403, "[": 403, "localhost:9": 200, "[::1]:9": 200}.items():
        assert service.http.get("/api/v1/status", headers={"host": host}).status_code == status
