from itertools import count

from rackwatch.core.errors import InputError
from rackwatch.core.settings.site import Site
from rackwatch.pipeline.service import Service
from rackwatch.pipeline.workers import self_metrics
from tests.support.clickhouse_bridge import Bridge
from tests.support.serving import eventually
from tests.support.stores import bridge_settings


def test_a_service_on_a_server_stores_its_own_metrics_and_no_telemetry(tmp_path, monkeypatch):
    monkeypatch.setattr(self_metrics, "EVERY_MS", 500)
    with Bridge(tmp_path / "server") as bridge:
        site = Site(store=bridge_settings(bridge, tmp_path))
        with Service(site, tmp_path / "data", ["detector"]) as service:
            rows = service.store.database.rows
            eventually(lambda: rows("SELECT 1 FROM vitals WHERE worker = 'detector' AND value = 1"))
            assert rows("SELECT 1 FROM vitals WHERE metric = 'ingest_samples_per_s'")
            assert not rows("SELECT 1 FROM layouts")
        assert service.failure is None


def test_a_process_with_no_login_says_so_once_and_works_on(caplog):
    def store():
        raise InputError("no password")

    clock = count(0, self_metrics.EVERY_MS).__next__
    worker = self_metrics.SelfMetrics(lambda: {"counters": {}, "workers": {}}, store, clock)
    worker.step()
    worker.step()
    assert caplog.text.count("no password") == 1
