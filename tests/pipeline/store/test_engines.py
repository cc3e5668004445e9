"""Opening a store, and what happens when its disk, server or schema is not as it should be."""

import hashlib
import socket
import subprocess
import sys
import traceback
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace

import numpy as np
import pytest

from rackwatch.core.errors import InputError, UnavailableError
from rackwatch.core.settings.base import parse
from rackwatch.core.settings.site import Site
from rackwatch.core.settings.storage import StoreSettings
from rackwatch.core.topology import Topology
from rackwatch.pipeline.store import open_store
from rackwatch.pipeline.store.database import Database
from rackwatch.pipeline.store.migrate import MIGRATIONS
from rackwatch.pipeline.store.samples.layouts import chunks_of
from tests.support.clickhouse_bridge import PASSWORD, USER, Bridge
from tests.support.serving import eventually
from tests.support.stores import (
    DAY,
    HOUR,
    T0,
    block,
    bridge_settings,
    expected_rollups,
    incident,
    running_store,
    samples,
    stored_rollups,
)

RELEASED = {
    1: "4966c3c5fce408bf",
    2: "787ae3a0467f1ee4",
    3: "2f297d7e404b3c3c",
    4: "a719c9803a232f75",
}
SAMPLE = block(["power_w"], [("n1/gpu0", T0, 7)])


def read_sample(store):
    return store.series("n1/gpu0", "power_w", T0, T0)


@pytest.fixture(scope="module")
def bridge(tmp_path_factory):
    with Bridge(tmp_path_factory.mktemp("bridge")) as running:
        yield running


def test_what_stored_data_depends_on_never_changes():
    for number, digest in RELEASED.items():
        assert hashlib.sha256(MIGRATIONS[number].read_bytes()).hexdigest()[:16] == digest
    assert list(MIGRATIONS) == list(range(1, len(MIGRATIONS) + 1))
    assert (SAMPLE.schema.id, chunks_of(SAMPLE.schema)[0].id) == (
        3875696977658593023,
        3435810016428277541,
    )


def test_a_series_sees_a_layout_that_another_process_gave_the_server(bridge, tmp_path):
    settings = bridge_settings(bridge, tmp_path)
    with (
        closing(open_store(settings, tmp_path)) as reader,
        closing(open_store(settings, tmp_path)) as writer,
    ):
        assert reader.series("n1/gpu0", "newcomer", T0, T0) == []
        writer.write([block(["newcomer"], [("n1/gpu0", T0, 7)])])
        assert reader.series("n1/gpu0", "newcomer", T0, T0) == [(T0, 7)]


def test_an_empty_password_file_is_sent_as_no_password(bridge, tmp_path):
    settings = bridge_settings(bridge, tmp_path)
    settings.password_file.write_text("")
    with pytest.raises(InputError, match="refused the login"):
        open_store(settings, tmp_path)


def test_a_directory_has_one_user_keeps_its_data_and_refuses_an_older_release(tmp_path):
    with closing(open_store(StoreSettings(), tmp_path)) as store:
        store.write([SAMPLE])
        with pytest.raises(InputError, match="another Rackwatch process is using this store"):
            open_store(StoreSettings(), tmp_path)
    with pytest.raises(UnavailableError, match="closed"):
        store.ping()
    with closing(open_store(StoreSettings(), tmp_path)) as store:
        assert read_sample(store) == [(T0, 7)]
        store.database.command("INSERT INTO migrations (number) SELECT 999")
    for _ in range(2):  # The refusal must let go of the directory.
        with pytest.raises(InputError, match="schema 999, from a newer Rackwatch"):
            open_store(StoreSettings(), tmp_path)


def test_very_many_narrow_rows_fit_in_the_engine_s_memory(tmp_path):
    """Each takes as much room in an insert as a row with every column."""
    count, one = 900_000, SAMPLE.take(np.zeros(900_000, int))
    with closing(open_store(StoreSettings(query_memory_mib=512), tmp_path)) as store:
        store.write([replace(one, time_ms=T0 + np.arange(count))])
        assert store.database.rows("SELECT count() FROM gpu_samples") == [(count,)]


def test_an_interrupted_migration_is_finished_later(bridge, tmp_path, monkeypatch):
    define = Database.define

    def interrupted(self, statement, alp):
        if "gpu_samples" in statement:
            raise UnavailableError("gone")
        define(self, statement, alp)

    with monkeypatch.context() as patch:
        patch.setattr(Database, "define", interrupted)
        store = open_store(bridge_settings(bridge, tmp_path, database="interrupted"), tmp_path)
    with closing(store):
        store.write([SAMPLE])
        assert store.database.rows("SELECT power_w FROM gpu_samples") == [(7,)]


def test_several_clients_migrate_at_once(bridge, tmp_path):
    settings = bridge_settings(bridge, tmp_path, database="raced")

    def start(_):
        with closing(open_store(settings, tmp_path)) as store:
            return store.database.rows("SELECT number FROM migrations FINAL ORDER BY number")

    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(start, range(3))) == [[(number,) for number in MIGRATIONS]] * 3


def test_a_metric_that_gains_a_column_keeps_its_history(bridge, tmp_path):
    settings = bridge_settings(bridge, tmp_path, database="promoted")
    before, after = (
        block(["failed", "rpm"], [("c/p1", at, 0, 9)], kind="pump") for at in (T0, T0 + 1)
    )
    with closing(open_store(settings, tmp_path)) as store:
        store.write([before])
        store.database.command("ALTER TABLE pump_samples ADD COLUMN rpm Nullable(Float64)")
    with closing(open_store(settings, tmp_path)) as store:
        store.roll_up(store.write([after]))
        assert store.series("c/p1", "rpm", T0, T0 + 1) == [(T0, 9), (T0 + 1, 9)]
        assert samples(store.history(T0, T0 + 2)) == samples([before, after])
        assert stored_rollups(store) == expected_rollups([before, after])


def test_names_from_schema_4_last_as_long_as_their_samples_or_evidence(bridge, tmp_path):
    settings = bridge_settings(bridge, tmp_path, database="upgraded")
    passing, lasting = (block([name], [("n1/gpu0", T0, 1)]) for name in ("passing", "lasting"))
    with closing(open_store(settings, tmp_path)) as store:
        store.write([lasting])
        store.write_decisions([incident()], [])
        store.keep_evidence(T0 + 1, Topology(Site()))
        store.write([passing])
        for table in ("layouts", "chunks"):  # As schema 4 left them, with no day.
            store.database.command(f"INSERT INTO {table} SELECT * REPLACE (0 AS day) FROM {table}")
            store.database.command(f"DELETE FROM {table} WHERE day > '1970-01-01'")
        store.database.command("DELETE FROM migrations WHERE number = 5")
    with closing(open_store(settings, tmp_path)) as store:
        store.expire(T0, 0)
        eventually(lambda: not store.database.rows("SELECT 1 FROM chunks WHERE day < '1971-01-01'"))
        assert samples(store.history(T0, T0 + 1)) == samples([passing, lasting])
        store.expire(T0 + 2 * DAY, 0)
        eventually(lambda: not store.database.rows("SELECT 1 FROM chunks WHERE day < '2100-01-01'"))
        assert store.database.rows("SELECT DISTINCT metrics FROM chunks") == [(["lasting"],)]
        assert samples(store.evidence("a", Topology(Site()))) == samples([lasting])


def test_a_value_that_goes_back_is_not_taken_for_a_repeated_insert(bridge, tmp_path):
    settings = bridge_settings(bridge, tmp_path, database="deduplicating")
    with closing(open_store(settings, tmp_path)) as store:
        window = "MODIFY SETTING non_replicated_deduplication_window = 100"  # As replicas have.
        store.database.command(f"ALTER TABLE gpu_samples {window}")
        for watts in (7, 8, 7):
            store.write([block(["power_w"], [("n1/gpu0", T0, watts)])])
        assert read_sample(store) == [(T0, 7)]


def test_a_database_without_replicas_is_not_taken_for_a_cluster_s(bridge, tmp_path):
    open_store(bridge_settings(bridge, tmp_path), tmp_path).close()
    with pytest.raises(InputError, match="made without replicas"):
        open_store(bridge_settings(bridge, tmp_path, cluster="main"), tmp_path)


def test_one_server_needs_no_more_rights_than_the_manual_gives(tmp_path):
    with running_store("bridge", tmp_path) as store:
        store.roll_up(store.write([SAMPLE]))
        store.write_decisions([incident()], [])
        store.keep_evidence(T0 + 1, Topology(Site()))
        assert read_sample(store) == [(T0, 7)]
        store.expire(T0 + 2 * DAY, T0 + 2 * DAY)
        assert (read_sample(store), stored_rollups(store)) == ([], {})
        with pytest.raises(UnavailableError, match="grant DROP TABLE"):
            store.database.command("DROP TABLE rollups")


def test_passwords_work_and_are_never_shown(bridge, tmp_path, monkeypatch, caplog):
    caplog.set_level("DEBUG")
    wrong = "".join(reversed(PASSWORD))
    with pytest.raises(InputError, match="refused the login") as refusal:
        open_store(bridge_settings(bridge, tmp_path, password=wrong), tmp_path)
    settings = StoreSettings(url=bridge.url, user=USER, password_env="STORE_PASSWORD")
    with pytest.raises(InputError, match="password_env"):
        open_store(settings, tmp_path)
    monkeypatch.setenv("STORE_PASSWORD", PASSWORD)
    with closing(open_store(settings, tmp_path)) as store:
        assert store.incidents().items == []
    shown = caplog.text + "".join(traceback.format_exception(refusal.value))
    assert PASSWORD not in shown
    assert wrong not in shown


def test_tls_needs_the_server_s_ca_and_an_outage_passes(tmp_path):
    certificate, ca_file = tmp_path / "server.pem", tmp_path / "ca.pem"
    request = "req -x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -subj /CN=test"
    names = ["-addext", "subjectAltName=IP:127.0.0.1", "-keyout", certificate, "-out", ca_file]
    subprocess.run(["openssl", *request.split(), *names], check=True, capture_output=True)
    certificate.write_text(certificate.read_text() + ca_file.read_text())
    with Bridge(tmp_path / "data", certificate) as bridge:
        with (
            closing(open_store(bridge_settings(bridge, tmp_path), tmp_path)) as store,
            pytest.raises(UnavailableError, match="CERTIFICATE_VERIFY_FAILED"),
        ):
            store.ping()
        settings = bridge_settings(bridge, tmp_path, ca_file=ca_file)
        with closing(open_store(settings, tmp_path)) as store:
            store.write([SAMPLE])
            bridge.kill()
            for call in (lambda: store.write([SAMPLE]), lambda: read_sample(store)):
                with pytest.raises(UnavailableError, match="is unavailable"):
                    call()
            bridge.start()
            assert read_sample(store) == [(T0, 7)]


def test_a_server_that_is_down_does_not_stop_the_start(tmp_path):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        settings = StoreSettings(url=f"http://127.0.0.1:{unused.getsockname()[1]}")
        with closing(open_store(settings, tmp_path)) as store, pytest.raises(UnavailableError):
            store.ping()


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"url": "https://me:secret@127.0.0.1"}, "keep credentials out of the URL"),
        ({"url": "https://127.0.0.1?password=secret"}, "keep credentials out of the URL"),
        ({"url": "127.0.0.1:9000"}, "HTTP address"),
        ({"cluster": "main"}, "set `url` too"),
        ({"url": "http://127.0.0.1", "ca_file": "ca.pem"}, "https://"),
        ({"database": "a`b"}, "database"),
    ],
)
def test_mistakes_in_settings_are_named(given, message):
    with pytest.raises(InputError, match=message) as refusal:
        parse(StoreSettings, given)
    assert "secret" not in str(refusal.value)


def test_the_limits_on_a_sample_s_time():
    settings = StoreSettings(raw_retention_days=2)
    assert (settings.earliest_ms(T0), settings.latest_ms(T0)) == (T0 - 2 * DAY, T0 + 26 * HOUR)


def test_a_full_disk_passes(tmp_path):
    """On a small file system of the test's own where one may be mounted, else a file size limit."""
    mount = 'mount -t tmpfs -o size=32m none "$0" && exec "$@"'
    private = ["unshare", "--map-root-user", "--mount", "sh", "-c", mount, tmp_path]
    try:
        mountable = subprocess.run([*private, "true"], capture_output=True).returncode == 0
    except FileNotFoundError:
        mountable = False
    script = [sys.executable, "-m", "tests.pipeline.store.full_disk", tmp_path]
    command = [*private, *script, "fill"] if mountable else [*script, "limit"]
    result = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert result.returncode == 0, result.stderr
