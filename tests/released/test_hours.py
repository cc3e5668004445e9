"""The release's minutes become hours, and answers stay whole while they do."""

import tarfile
from contextlib import closing

import pytest

from rackwatch.core.settings.storage import StoreSettings
from rackwatch.pipeline.service import store_directory
from rackwatch.pipeline.store import hours, open_store
from rackwatch.pipeline.workers import hour_roller
from tests.released.frozen import START_MS, V1
from tests.support.stores import DAY, HOUR


def test_the_history_is_filled_in_piece_by_piece_across_a_restart(tmp_path, monkeypatch):
    with tarfile.open(V1 / "data/data.tar.gz") as backup:
        backup.extraction_filter = getattr(tarfile, "data_filter", None)  # From Python 3.11.4.
        backup.extractall(tmp_path)
    monkeypatch.setattr(hours, "PIECE_ROWS", 100)
    monkeypatch.setattr(hour_roller, "STRETCH_S", 0)
    monkeypatch.setattr(hour_roller, "REST", -1)

    def opened():
        return closing(open_store(StoreSettings(), store_directory(tmp_path / "data")))

    def mean(store):
        [(_, found)] = store.series("n1/gpu0", "power_w", START_MS, START_MS + HOUR - 1, 3600)
        return found

    def totals(store, table):
        sql = (
            f"SELECT metric, device, sum(count), min(min), max(max) FROM {table} FINAL GROUP BY ALL"
        )
        return sorted(store.database.rows(sql))

    with opened() as store:
        assert START_MS in hours.waiting(store.database)
        assert totals(store, "hourly_rollups") == []  # The start waits for none of it.
        expected, roller = mean(store), hour_roller.HourRoller(store)
        for _ in range(2):
            roller.step(START_MS + DAY)
        assert 0 < len(totals(store, "hourly_rollups")) < len(totals(store, "rollups"))
    with opened() as store:
        roller = hour_roller.HourRoller(store)
        for _ in range(100):
            assert mean(store) == pytest.approx(expected, rel=1e-12)
            if not hours.waiting(store.database):
                break
            roller.step(START_MS + DAY)
        assert totals(store, "hourly_rollups") == totals(store, "rollups")
        assert not hours.waiting(store.database)
