"""The real `pynvml`, in the real worker process, against a stand-in for NVIDIA's library."""

import math
import subprocess
import time
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import pynvml as nv
import pytest

from rackwatch.collectors.nvml import process
from rackwatch.collectors.setup import Flags, PartialError, Setup
from rackwatch.collectors.source import AbsentError
from rackwatch.collectors.sources import nvml as nvml_source
from rackwatch.collectors.sources.nvml import Nvml
from rackwatch.collectors.state import try_lock
from rackwatch.core.blocks import Block
from rackwatch.core.catalogue import CATALOGUE
from rackwatch.core.records import Event, Gpu, Inventory
from rackwatch.core.settings.site import Site
from tests.support import nvml_stub
from tests.support.serving import eventually

LINKS = 18
LISTED = tuple(Gpu(i, nvml_stub.pci(i), nvml_stub.uuid(100 + i)) for i in range(2))


class Watch:
    def __init__(self, setup):
        self.source, self.events, self.cause = Nvml(setup), [], ""

    def read(self):
        """The values that are not missing, by GPU."""
        try:
            self.items, self.cause = self.source.read(1000), ""
        except PartialError as error:
            self.items, self.cause = error.items, str(error)
        self.events += [(item.device, item.code) for item in self.items if isinstance(item, Event)]
        rows = {}
        for block in (item for item in self.items if isinstance(item, Block)):
            for device, row in zip(block.devices, block.values, strict=True):
                pairs = zip(block.schema.metrics, row, strict=True)
                rows.setdefault(device, {}).update(p for p in pairs if not math.isnan(p[1]))
        return rows

    def until_event(self):
        eventually(lambda: (self.read(), self.events)[1])
        return self.events

    @property
    def pid(self):
        return self.source._worker._process.pid


@pytest.fixture
def watch(gpus, tmp_path):
    made = []

    def make(deadline_s=10, slow_interval_s=0.001, lost_after_s=600, **changes):
        nvml = {"deadline_s": deadline_s, "slow_interval_s": slow_interval_s}
        nvml["lost_after_s"] = lost_after_s
        setup = Setup(Site(agent={"nvml": nvml}), "n1", Flags(sysfs=tmp_path), state_dir=tmp_path)
        made.append(Watch(replace(setup, **changes)))
        return made[-1]

    yield make
    for each in made:
        each.source.close()


def test_hopper_gives_the_catalogue_in_its_units(watch):
    values = watch(state_dir=None).read()["n1/gpu1"]
    assert set(CATALOGUE["gpu"]) - set(values) == {
        *("fan_speed_pct", "retired_pages_corrected_total", "retired_pages_uncorrected_total"),
        *("nvlink_crc_data_errors_total", "nvlink_symbol_errors_total", "mig_instances", "healthy"),
        *("fabric_health_summary", "job_gpus"),
    }
    assert set(values) <= set(CATALOGUE["gpu"])
    assert 650 <= values["power_w"] < 651
    expected = {
        "temperature_c": 61,
        "memory_temperature_c": 70,
        "temperature_margin_c": 26,
        "power_limit_w": 700,
        "energy_j_total": 0.083,
        "sm_clock_mhz": 1755,
        "memory_clock_mhz": 2619,
        "clock_event_reasons": 4,
        "power_cap_s_total": 74e-9,
        "sw_thermal_s_total": 269e-9,
        "hw_thermal_s_total": 270e-9,
        "power_brake_s_total": 271e-9,
        "utilization_pct": 97,
        "sm_active_ratio": 0.32,
        "memory_used_mib": 1024,
        "ecc_corrected_total": 3,
        "ecc_uncorrected_total": 4,
        "ecc_uncorrected_lifetime_total": 6,
        "sram_threshold_exceeded": 0,
        "row_remaps_uncorrected_total": 143,
        "row_remap_failed": 0,
        "nvlink_links_up": LINKS,
        "nvlink_errors_total": 162 * LINKS,
        "nvlink_replays_total": 161 * LINKS,
        "nvlink_crc_flit_errors_total": 163 * LINKS,
        "nvlink_tx_bytes_total": 138 * 1024,
        "fabric_health_mask": 0x1AA,
        "pcie_link_width": 8,
        "pcie_link_width_max": 16,
        "pcie_tx_bytes_per_s": 50 * 2**20,
    }
    assert {name: values[name] for name in expected} == pytest.approx(expected)


def test_blackwell_counts_lost_packets_and_keeps_the_count_of_a_link_that_goes_down(gpus, watch):
    gpus.family = nvml_stub.BLACKWELL
    watching = watch()
    before = watching.read()["n1/gpu0"]
    assert before["nvlink_errors_total"] == (206 + 207 + 208 + 210 + 211) * LINKS
    assert before["nvlink_recoveries_total"] == 215 * LINKS
    assert before["nvlink_rx_bytes_total"] == 204 * LINKS
    assert before["fabric_state"] == 3
    assert "nvlink_replays_total" not in before
    gpus.gpus[0].links_down = 2
    after = eventually(lambda: watching.read().get("n1/gpu0"))
    assert after["nvlink_links_up"] == LINKS - 2
    assert after["nvlink_errors_total"] == before["nvlink_errors_total"]


@pytest.mark.parametrize(
    ("state", "expected"),
    [
        (0, {}),
        (2, {"fabric_state": 2, "fabric_health_mask": 0x19A, "fabric_health_summary": 2}),
        (
            3,
            {
                "fabric_state": 3,
                "fabric_status": 23,
                "fabric_health_mask": 0x19A,
                "fabric_health_summary": 2,
            },
        ),
    ],
)
def test_a_fabric_s_status_is_read_once_registration_is_over(gpus, watch, state, expected):
    gpus.family, gpu = nvml_stub.BLACKWELL, gpus.gpus[0]
    gpu.fabric_state, gpu.fabric_status, gpu.fabric_mask, gpu.fabric_summary = state, 23, 0x19A, 2
    values = watch().read()["n1/gpu0"]
    assert {name: values[name] for name in values if name.startswith("fabric")} == expected


def test_an_old_driver_gets_its_own_calls_and_no_renumbered_field(
    gpus, watch, tmp_path, monkeypatch
):
    monkeypatch.setenv("LD_LIBRARY_PATH", str(nvml_stub.build(tmp_path, "-DOLD_DRIVER")))
    gpus.family, gpus.driver_minor = nvml_stub.AMPERE, 65
    watching = watch()
    values = watching.read()["n1/gpu0"]
    assert (values["temperature_c"], values["clock_event_reasons"], watching.cause) == (60, 4, "")
    assert (values["nvlink_errors_total"], values["nvlink_crc_data_errors_total"]) == (59, 45)
    assert not {"sw_thermal_s_total", "power_brake_s_total", "temperature_margin_c"} & set(values)


def test_a_partitioned_gpu_is_one_device_and_not_idle(gpus, watch):
    gpus.gpus[2].mig = 3
    rows = watch().read()
    assert len(rows) == 4
    assert (rows["n1/gpu2"]["mig_enabled"], rows["n1/gpu2"]["mig_instances"]) == (1, 3)
    assert "utilization_pct" not in rows["n1/gpu2"]


def test_between_slow_readings_a_gpu_costs_one_batch_and_no_inventory(gpus, watch):
    watching = watch(slow_interval_s=3600)
    assert "pcie_link_width" in watching.read()["n1/gpu3"]
    [inventory] = (item for item in watching.items if isinstance(item, Inventory))
    card = Gpu(
        1, nvml_stub.pci(1), nvml_stub.uuid(101), "1650000000101", "Stub GPU", "96.00.74.00.01"
    )
    assert (inventory.gpus[1], inventory.driver) == (card, "580.82.07")
    gpus.field_calls = 0
    assert "pcie_link_width" not in watching.read()["n1/gpu3"]
    assert (gpus.field_calls, len(watching.items)) == (4, 1)
    watching.source.close()
    assert gpus.shutdowns == 1


def test_each_xid_is_an_event(gpus, watch):
    watching = watch()
    watching.read()
    for _ in range(2):
        gpus.gpus[2].xid = 48
        eventually(lambda: (watching.read(), not gpus.gpus[2].xid)[1])
    watching.read()
    assert watching.events == [("n1/gpu2", "xid.48")] * 2


@pytest.mark.parametrize(
    ("where", "error", "code"),
    [
        ("error", nv.NVML_ERROR_GPU_IS_LOST, "gpu.lost"),
        ("open_error", nv.NVML_ERROR_GPU_IS_LOST, "gpu.lost"),
        ("error", nv.NVML_ERROR_RESET_REQUIRED, "gpu.reset_required"),
    ],
)
def test_a_broken_gpu_is_reported_once_while_the_rest_are_read(gpus, watch, where, error, code):
    watching = watch()
    if where == "error":
        watching.read()
    setattr(gpus.gpus[1], where, error)
    for _ in range(3):
        assert list(watching.read()) == ["n1/gpu0", "n1/gpu2", "n1/gpu3"]
    assert watching.events == [("n1/gpu1", code)]
    setattr(gpus.gpus[1], where, 0)
    assert (len(watching.read()), watching.cause) == (4, "")


def test_an_unknown_error_must_last_to_be_an_event_and_spares_the_other_values(gpus, watch):
    gpus.gpus[0].power_error = nv.NVML_ERROR_UNKNOWN
    watching = watch(deadline_s=1)
    values = watching.read()["n1/gpu0"]
    assert ("power_w" in values, values["temperature_c"], watching.events) == (False, 60, [])
    assert watching.until_event() == [("n1/gpu0", "gpu.read_error")]


def test_a_hung_gpu_is_named_and_costs_one_thread_while_the_rest_report(gpus, watch):
    watching = watch(deadline_s=1)
    watching.read()
    pid, gpus.gpus[1].hang = watching.pid, 1
    assert watching.until_event() == [("n1/gpu1", "source.hung")]
    for _ in range(50):
        rows = watching.read()
    assert list(rows) == ["n1/gpu0", "n1/gpu2", "n1/gpu3"]
    assert watching.pid == pid
    assert len(list(Path(f"/proc/{pid}/task").iterdir())) <= 7  # Main, and at most one a task.
    gpus.gpus[1].hang = 0
    eventually(lambda: len(watching.read()) == 4 and not watching.cause)
    assert len(watching.events) == 1


def test_a_hang_that_holds_every_gpu_blames_none_and_the_reader_is_replaced(gpus, watch):
    watching = watch(deadline_s=0.6)
    watching.read()
    pid, gpus.one_lock, gpus.gpus[2].hang = watching.pid, 1, 1
    assert watching.until_event() == [("n1", "source.hung")]
    eventually(lambda: (watching.read(), not Path(f"/proc/{pid}").exists())[1])
    gpus.gpus[2].hang = 0
    eventually(lambda: len(watching.read()) == 4)
    assert watching.events == [("n1", "source.hung")]


def test_a_hang_at_the_start_is_an_event(gpus, watch):
    gpus.init_hang = 1
    assert watch(deadline_s=0.05).until_event() == [("n1", "source.hung")]


def test_no_reader_starts_beside_one_that_an_earlier_agent_left(watch, tmp_path, monkeypatch):
    monkeypatch.setattr(process, "_GRACE_S", 0.01)
    first, second = watch(), watch()
    first.read()
    assert try_lock(tmp_path / "nvml.lock") is None
    assert second.read() == {}
    assert second.events == [("n1", "source.hung")]
    assert "cannot be killed" in second.cause


def test_no_reader_starts_beside_one_that_will_not_die(gpus, monkeypatch):
    worker = process.Worker(None)
    worker.start()
    stuck = worker._process

    def never(timeout):
        raise subprocess.TimeoutExpired("worker", timeout)

    with monkeypatch.context() as patch:
        patch.setattr(stuck, "wait", never)
        with pytest.raises(process.HungError):
            worker.start()
    assert worker._process is stuck
    worker.stop()


def test_a_crash_in_the_library_is_survived(gpus, watch):
    watching = watch(deadline_s=0.5)
    watching.read()
    gpus.crash = 1
    eventually(lambda: (watching.read(), "died" in watching.cause)[1])
    gpus.crash = 0
    eventually(lambda: len(watching.read()) == 4)


def test_no_driver_is_quiet_only_where_no_gpu_is_expected(gpus, watch, tmp_path):
    gpus.init_error = nv.NVML_ERROR_DRIVER_NOT_LOADED
    with pytest.raises(AbsentError):
        watch().read()
    remembering = watch(listed_gpus=lambda: LISTED)
    remembering.read()
    card = tmp_path / "bus/pci/devices/0000:1a:00.0"
    card.mkdir(parents=True)
    (card / "vendor").write_text("0x10de\n")
    (card / "class").write_text("0x030200\n")
    seeing = watch()
    seeing.read()
    assert "Driver Not Loaded" in remembering.cause
    assert "nvidia-smi" in seeing.cause


def test_the_reader_stays_small(watch):
    watching = watch()
    watching.read()
    loaded = Path(f"/proc/{watching.pid}/maps").read_text()
    assert "libnvidia-ml" in loaded
    assert "numpy" not in loaded
    assert "pydantic" not in loaded


@pytest.mark.parametrize("trouble", ["library", "driver", "mismatch", "hang"])
def test_gpus_with_no_driver_are_lost_in_time_and_found_when_it_is_back(
    gpus, watch, monkeypatch, trouble
):
    errors = {
        "library": nv.NVML_ERROR_LIBRARY_NOT_FOUND,
        "driver": nv.NVML_ERROR_DRIVER_NOT_LOADED,
        "mismatch": nv.NVML_ERROR_LIB_RM_VERSION_MISMATCH,
    }
    gpus.init_error, gpus.init_hang = errors.get(trouble, 0), trouble == "hang"
    deadline_s = 0.05 if trouble == "hang" else 10
    watching = watch(deadline_s, listed_gpus=lambda: LISTED)
    watching.read()
    assert ("n1", "gpu.lost") not in watching.events
    with monkeypatch.context() as patch:
        later = time.monotonic() + 601
        patch.setattr(nvml_source, "time", SimpleNamespace(monotonic=lambda: later))
        watching.read()
    assert watching.events[-1] == ("n1", "gpu.lost")
    assert watching.items[-1].details["gpus"] == "gpu0 gpu1"
    gpus.init_error = gpus.init_hang = 0
    restarted = watch(listed_gpus=lambda: LISTED)
    restarted.read()
    restarted.read()
    assert restarted.events == [("n1", "gpu.reset")]


def test_forgotten_and_lent_gpus_raise_nothing_and_forbidden_ones_are_not_lost(
    gpus, watch, tmp_path
):
    for gpu in LISTED:
        (card := tmp_path / f"bus/pci/devices/{gpu.pci}.0").mkdir(parents=True)
        (card / "vendor").write_text("0x10de\n")
        (card / "class").write_text("0x030200\n")
    gpus.init_error = nv.NVML_ERROR_NO_PERMISSION
    forbidden = watch(lost_after_s=1e-9, listed_gpus=lambda: LISTED)
    forbidden.read()
    assert (bool(forbidden.cause), forbidden.events) == (True, [])
    gpus.init_error = nv.NVML_ERROR_DRIVER_NOT_LOADED
    with pytest.raises(AbsentError):
        watch(lost_after_s=1e-9, listed_gpus=lambda: ()).read()
    for card in tmp_path.glob("bus/pci/devices/*"):
        (card / "driver").symlink_to("../../drivers/vfio-pci")
    with pytest.raises(AbsentError):
        watch(lost_after_s=1e-9, listed_gpus=lambda: LISTED).read()


@pytest.mark.parametrize("persistent", [True, False])
def test_a_reset_while_the_agent_is_stopped_is_seen_but_an_idle_unload_is_not(
    gpus, watch, persistent
):
    def run():
        watching = watch()
        for _ in range(6):
            eventually(lambda: "energy_j_total" in watching.read().get("n1/gpu1", ()))
        watching.source.close()
        return watching.events

    gpus.gpus[1].not_persistent = not persistent
    assert run() == []
    gpus.gpus[1].zeroed = 1
    assert run() == [(f"n1/{nvml_stub.pci(1)}", "gpu.reset")] * persistent
