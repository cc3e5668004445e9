"""What a service says about itself."""

from fastapi import FastAPI
from fastapi.testclient import TestClient

from rackwatch.api import health
from rackwatch.core.times import now_ms
from rackwatch.pipeline.service import Service
from tests.support.serving import eventually
from tests.support.stores import block


def test_what_the_writer_drops_is_counted_in_the_status_and_the_metrics(tmp_path):
    with Service(None, tmp_path, ["writer"]) as service:
        service.ingest.send([block(["power_w"], [("n1/gpu0", now_ms(), -5)])])
        service.log.append("telemetry", [("n1", b"not a frame"), ("n1", b"nor is this")])
        eventually(lambda: service.status()["counters"].get("frames_set_aside") == 2)
        assert service.status()["counters"]["values_rejected"] == 1
        app = FastAPI()
        app.include_router(health.routes(service))
        lines = TestClient(app).get("/metrics").text.splitlines()
    assert "rackwatch_values_rejected_total 1.0" in lines
    assert "rackwatch_frames_set_aside_total 2.0" in lines
