import json
import math
import re
import shutil
import struct
from contextlib import closing

import pytest

from rackwatch.collectors.setup import Flags
from rackwatch.collectors.source import AbsentError
from rackwatch.collectors.sources.ethernet import Ethernet
from rackwatch.collectors.sources.ethernet.ethtool import Ethtool, PhyCounters, attribute, decode
from rackwatch.collectors.sources.ethernet.fec import WINDOW_MS, FecHistory
from rackwatch.core.errors import UnavailableError
from rackwatch.core.settings.sources import PortSettings
from tests.collectors.endpoints import NOW, make, values
from tests.support.serving import run_rackwatch

RS = 50


def write(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(f"{content}\n")


@pytest.fixture
def sysfs(tmp_path):
    port = {
        "state": "4: ACTIVE",
        "rate": "2.5 Gb/sec (1X SDR)",
        "counters/port_xmit_data": 1000,
        "counters/port_rcv_data": "N/A (no PMA)",
        "counters/symbol_error": 65535,
        "counters/port_rcv_errors": 255,
        "counters/link_downed": 255,
        "counters/local_link_integrity_errors": 14,
        "hw_counters/local_ack_timeout_err": 1,
        "hw_counters/packet_seq_err": 2,
        "hw_counters/implied_nak_seq_err": 0,
        "hw_counters/rnr_nak_retry_err": 4,
    }
    adapters = tmp_path / "class/infiniband"
    write(adapters / "mlx5_0/ports/1", port)
    write(adapters / "mlx5_0/ports/2", {"state": "1: DOWN", "rate": "10 Gb/sec (4X SDR)"})
    write(adapters / "mlx5_9", {"ports/1/state": "4: ACTIVE", "device/physfn": ""})
    up = {"type": 1, "carrier": 1, "speed": 400_000, "statistics/rx_errors": 3}
    real = up | {"device/vendor": "0x15b3"}
    for name, files in {
        "eth0": real,
        "eth1": real | {"carrier": 0, "speed": -1},
        "veth9": up,
        "ib0": real | {"type": 32},
        "eth0v1": real | {"device/physfn": ""},
        "eth0r1": real | {"phys_port_name": "pf0vf1"},
    }.items():
        write(tmp_path / "class/net" / name, files)
    return tmp_path


def source(name, root, **settings):
    return make(name, {"ports": settings}, flags=Flags(sysfs=root))[0]


@pytest.mark.parametrize("folder", ["", "class", "class/infiniband"])
def test_infiniband(sysfs, folder):
    found = values(source("infiniband", sysfs / folder).read(NOW))
    assert found.pop("n001/mlx5_0:2") == {"up": 0}
    assert found == {
        "n001/mlx5_0:1": {
            "up": 1,
            "rate_gbps": 2.5,
            "tx_bytes_total": 4000,
            "symbol_errors_total": 65535,
            "rx_errors_total": 255,
            "downs_total": 255,
            "integrity_errors_total": 14,
            "counters_saturated": 2,
            "local_ack_timeout_err": 1,
            "packet_seq_err": 2,
            "implied_nak_seq_err": 0,
            "rnr_nak_retry_err": 4,
            "retries_total": 7,
        }
    }


def test_the_ports_of_an_adapter_that_vanishes_are_down(sysfs):
    ports = source("infiniband", sysfs)
    (before,) = ports.read(NOW)
    shutil.rmtree(sysfs / "class/infiniband")
    (after,) = ports.read(NOW)
    assert values([after]) == {"n001/mlx5_0:1": {"up": 0}, "n001/mlx5_0:2": {"up": 0}}
    assert after.schema == before.schema


def test_no_adapter_is_no_fault_but_a_wrong_folder_is(sysfs):
    with pytest.raises(AbsentError):
        source("infiniband", sysfs, ignore=["mlx5_*"]).read(NOW)
    with pytest.raises(AbsentError):
        source("ethernet", sysfs / "class/infiniband").read(NOW)
    with pytest.raises(UnavailableError, match="nowhere: No such file"):
        source("infiniband", sysfs / "nowhere").read(NOW)


def test_ethernet_reads_only_physical_ports(sysfs):
    assert values(source("ethernet", sysfs).read(NOW)) == {
        "n001/eth0": {"up": 1, "rate_gbps": 400, "rx_errors_total": 3},
        "n001/eth1": {"up": 0, "rx_errors_total": 3},
    }


def test_ucr_and_mtbpe(sysfs):
    class Driver:
        uncorrectable = 1000

        def counters(self, port):
            return PhyCounters(RS, 9e6, self.uncorrectable, 11, 12)

    driver = Driver()
    ports = Ethernet(PortSettings(), "n001", sysfs, driver)
    first = values(ports.read(NOW))["n001/eth0"]
    assert (first["fec_uncorrectable_total"], first["rx_pauses_total"]) == (1000, 11)
    assert not {"ucr", "mtbpe_s"} & first.keys()
    driver.uncorrectable += 5
    found = values(ports.read(NOW + 100_000))
    # 400 Gb/s is 78,125,000 codewords a second.
    assert found["n001/eth0"]["ucr"] == pytest.approx(5 / 7_812_500_000, abs=0)
    assert found["n001/eth0"]["mtbpe_s"] == 20
    assert "ucr" not in found["n001/eth1"]


def test_errors_age_out_and_a_reset_or_a_retraining_starts_afresh():
    history = FecHistory()

    def ratios(time_ms, errors, rate_gbps=100):
        found = history.ratios(time_ms, PhyCounters(RS, 0, errors), rate_gbps)
        return [None if math.isnan(each) else each for each in found]

    ratios(0, 10)
    assert ratios(1000, 12)[1] == 0.5
    assert ratios(1000 + WINDOW_MS, 12) == [0, None]
    assert ratios(2000 + WINDOW_MS, 3) == [None, None]
    assert ratios(3000 + WINDOW_MS, 50, math.nan) == [None, None]
    assert ratios(4000 + WINDOW_MS, 900) == [None, None]
    assert ratios(5000 + WINDOW_MS, 900) == [0, None]


def test_the_kernels_replies_are_decoded():
    by_lane = attribute(2, struct.pack("3Q", 256, 255, 1)) + attribute(3, struct.pack("Q", 2**40))
    fec = attribute(3, b"\1") + attribute(4, struct.pack("I", RS)) + attribute(0x8005, by_lane)
    pause = attribute(0x8005, attribute(1, b"") + attribute(3, struct.pack("Q", 7)))
    assert decode(fec, pause, {b"rx": [1, 2], b"tx": [5]}) == (RS, 256, 2**40, 10, 5)
    assert all(map(math.isnan, decode(attribute(0x8005, attribute(2, b"")), b"", {})[1:]))


def test_this_kernel_answers_for_a_driver_that_counts_nothing():
    with closing(Ethtool()) as ethtool:
        assert ethtool.statistics("lo", re.compile(b"(.)")) == {}
        for port in ("lo", "no-such-port"):
            assert all(map(math.isnan, ethtool.counters(port)[1:]))


def collect(folder, tmp_path):
    arguments = ("--sysfs", folder, "--node", "n1", "--data-dir", tmp_path)
    done = run_rackwatch("collect", "--once", "--json", *arguments)
    assert done.returncode == 0, done.stderr
    return {
        device["id"]: {metric: each["max"] for metric, each in device["metrics"].items()}
        for device in json.loads(done.stdout)["devices"]
        if device["kind"] == "link"
    }


def test_the_recorded_trees(recordings, tmp_path):
    ports = collect(recordings / "faults/sys-class-infiniband-h100", tmp_path)
    assert [(port["up"], port["buffer_overruns_total"]) for port in ports.values()] == [(1, 15)] * 9
    pegged = ports.pop("n1/mlx5_1:1")
    assert (pegged["downs_total"], pegged["counters_saturated"]) == (255, 2)
    assert {port["counters_saturated"] for port in ports.values()} == {1}
    ports = collect(recordings / "faults/sys-class-infiniband-procfs", tmp_path)
    assert [(port["up"], port["counters_saturated"]) for port in ports.values()] == [(1, 0)] * 4
