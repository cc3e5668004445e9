"""One node under several spellings, and what could not be judged, in a running service."""

from contextlib import closing

from rackwatch.core.records import Event, Gpu, Inventory
from rackwatch.core.settings.storage import StoreSettings
from rackwatch.core.times import now_ms
from rackwatch.pipeline.service import store_directory
from rackwatch.pipeline.store import open_store
from tests.support.serving import Serving, eventually, power, run_rackwatch


def test_history_is_reached_by_every_spelling_and_two_machines_stay_two(tmp_path):
    start_ms = now_ms() - 600_000
    with closing(open_store(StoreSettings(), store_directory(tmp_path / "data"))) as store:
        # As an earlier release left it: under its own spelling, with no table of those.
        store.roll_up(store.write([power("ALDER.example.org", [1], start_ms)]))
        store.database.command(
            "ALTER TABLE migrations DELETE WHERE number = 6 SETTINGS mutations_sync = 1"
        )
    (tmp_path / "site.yaml").write_text("racks: [{name: r1, nodes: 'alder,birch'}]")
    with Serving(tmp_path, "--config", tmp_path / "site.yaml") as service:
        service.send(power("Alder", [2], start_ms + 1000), power("birch", [5], start_ms))
        service.send(Inventory(start_ms, "birch", (Gpu(0, uuid="GPU-1"),)))
        service.settle()
        far = Inventory(start_ms, "birch.far.org", (Gpu(0, uuid="GPU-2"),))
        service.send(far, power("birch.far.org", [7], start_ms))
        service.send(
            *(Event(now_ms(), f"{n}/gpu0", "xid.79") for n in ("alder.example.org", "ALDER"))
        )
        service.settle()
        for spelling in ("alder", "ALDER.example.org"):
            assert service.values(f"{spelling}/gpu0", "power_w") == [1, 2]
        assert service.values("birch/gpu0", "power_w") == [5]
        assert service.values("birch.far.org/gpu0", "power_w") == [7]
        [lost] = eventually(lambda: service.get("incidents", target="Alder/gpu0")["items"])
        assert (lost["target"], lost["rack"]) == ("alder/gpu0", "r1")

        service.send(Event(now_ms(), "alder", "log.unexplained", "acme0: fatal wobble"))
        eventually(lambda: service.get("status")["coverage"]["unexplained"])
        said = " ".join(run_rackwatch("status", "--url", service.url).stdout.split())
        assert "alder: acme0: fatal wobble" in said
        assert "No coolant or power readings: coolant.leak," in said
