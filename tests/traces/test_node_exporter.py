import pytest

from tests.traces.pages import STEP_S, T0, Pages

ROOT = {"device": "/dev/sda2", "fstype": "ext4", "mountpoint": "/"}
PORT = {"device": "mlx5_0", "port": "1"}


def node(*series, steps=30):
    """Each series is a name, labels, and its value by step. None leaves it out."""

    def page(step):
        values = [(name, labels, at(step) if callable(at) else at) for name, labels, at in series]
        return [(n, {"instance": "n1:9100", **each}, v) for n, each, v in values if v is not None]

    return Pages(page, steps)


def turns(before, after, at=5):
    return lambda step: before if step < at else after


def edac(kind, controller, value):
    return f"node_edac_{kind}_errors_total", {"controller": controller}, value


def raid(active, failed=0):
    disks = [("active", active), ("failed", failed), ("spare", 1)]
    return [
        ("node_md_disks_required", {"device": "md0"}, 2),
        *(("node_md_disks", {"device": "md0", "state": state}, value) for state, value in disks),
    ]


def aer(error, fatal, value):
    return f"node_aer_uncorrectable_{error}", {"interface": "eth0", "fatal": fatal}, value


@pytest.mark.parametrize(
    ("series", "severity"),
    [
        ([edac("uncorrectable", 0, 7), edac("uncorrectable", 1, turns(0, 1))], "critical"),
        ([edac("correctable", 0, lambda step: 200 * step)], "warning"),
        ([("node_memory_HardwareCorrupted_bytes", {}, turns(0, 4096))], "warning"),
        ([("node_memory_MemTotal_bytes", {}, turns(2**41, 2**41 - 2**36))], "warning"),
        ([("nvme_critical_warning", {"device": "nvme0n1"}, 4)], "warning"),
        ([("smartctl_device_critical_warning", {"device": d}, d) for d in (8, 16)], "critical"),
        ([("node_nvme_info", {"state": "dead"}, 1)], "critical"),
        ([aer("sdes", "true", turns(0, 1))], "critical"),
        ([aer("cmplt_to", "false", turns(0, 1))], "warning"),
        ([("node_filesystem_readonly", ROOT, turns(0, 1))], "warning"),
        ([("node_filesystem_device_error", ROOT, turns(0, 1))], "warning"),
        (raid(turns(2, 1)), "warning"),
        (raid(2, failed=1), "warning"),
        ([("node_hwmon_temp_celsius", {"chip": "platform_coretemp_1"}, 103)], "warning"),
    ],
)
def test_each_fault_is_one_incident_on_the_node(series, severity):
    assert node(*series).incidents == [("node.hardware_error", "n1", severity)]


def test_what_is_old_corrected_or_routine_raises_nothing():
    mount = "node_filesystem_readonly"
    volume = ROOT | {"mountpoint": "/var/lib/kubelet/pods/a/volumes/b"}
    recording = node(
        edac("uncorrectable", 0, turns(3, 0, at=20)),
        edac("correctable", 0, lambda step: 5000 + step + 400 * (step > 9)),
        ("node_memory_HardwareCorrupted_bytes", {}, 8192),
        ("nvme_critical_warning", {"device": "nvme0n1"}, 0),
        ("node_nvme_info", {"state": "live"}, 1),
        aer("unsup_req", "false", lambda step: step),
        ("node_aer_correctable_bad_tlp", {"interface": "eth0"}, lambda step: step),
        (mount, ROOT, 0),
        (mount, ROOT | {"mountpoint": "/usr"}, 1),
        (mount, ROOT | {"mountpoint": "/mnt/snapshot"}, turns(None, 1)),
        (mount, volume, turns(0, 1, at=9)),
        ("node_filesystem_device_error", ROOT | {"device_error": "permission denied"}, 1),
        ("node_filesystem_device_error", {"fstype": "tmpfs", "mountpoint": "/dev/shm"}, 1),
        *raid(2),
        ("node_hwmon_temp_celsius", {"chip": "pci0000:16_0000:17:00_0"}, 104),
        ("node_infiniband_state_id", PORT, 1),
    )
    assert recording.incidents == []


def test_a_filesystem_that_is_writable_again_resolves():
    [incident] = node(
        ("node_filesystem_readonly", ROOT, lambda s: int(5 < s < 12))
    ).report.incidents
    assert incident.resolved_ms


def test_ports_are_the_agents_links():
    recording = node(
        ("node_infiniband_state_id", PORT, turns(4, 1)),
        ("node_infiniband_rate_bytes_per_second", PORT, 5e10),
        ("node_infiniband_symbol_error_total", PORT | {"device": "mlx5_1"}, lambda s: 100 * s),
    )
    assert recording.read.values["n1/mlx5_0:1", "rate_gbps"][0] == pytest.approx(400)
    assert sorted(recording.incidents) == [
        ("link.down", "n1/mlx5_0:1", "warning"),
        ("link.errors", "n1/mlx5_1:1", "warning"),
    ]


def test_use_of_cpu_and_memory_is_worked_out_and_parts_keep_their_names():
    shares = {"idle": 12, "iowait": 3, "user": 15}
    values = node(
        *(
            ("node_cpu_seconds_total", {"cpu": cpu, "mode": mode}, turns(0, seconds, at=1))
            for cpu in "01"
            for mode, seconds in shares.items()
        ),
        ("node_memory_MemTotal_bytes", {}, 2**33),
        ("node_memory_MemAvailable_bytes", {}, 2**31),
        edac("correctable", 0, 2),
        edac("correctable", 1, 3),
        steps=2,
    ).read.values
    assert values["n1", "cpu_utilization_pct"] == [50]
    assert values["n1", "memory_used_mib"] == [6144, 6144]
    assert values["n1", "dimm_corrected_total"] == [5, 5]
    assert values["n1", "node_edac_correctable_errors_total{controller=1}"] == [3, 3]


def boots(boot_time, clock_error=None):
    series = [("node_boot_time_seconds", {}, boot_time)]
    if clock_error:
        clock = lambda step: boot_time(step) and T0 + STEP_S * step + clock_error(step)  # noqa: E731
        series.append(("node_time_seconds", {}, clock))
    return node(*series).events


def reboot(error_s=0):
    return lambda step: None if 5 <= step < 12 else T0 + error_s + (-9e5 if step < 5 else 300)


def test_a_new_boot_time_is_a_boot_at_that_time():
    assert boots(reboot()) == [(300, "n1", "node.boot")]
    assert boots(reboot(-3600), lambda step: -3600) == [(300, "n1", "node.boot")]


def test_jitter_and_steps_of_the_clock_are_no_boots():
    assert boots(lambda step: T0 - 20 + step % 2) == []
    assert boots(turns(T0 - 9e5, T0 - 9e5 + 3600)) == []
    assert boots(turns(T0 - 100, T0 + 7100)) == []
    assert boots(turns(T0 - 7300, T0 - 100), turns(-7200, 0)) == []


def test_a_boot_ends_a_memory_fault():
    errors = lambda step: None if 5 <= step < 12 else int(step >= 2)  # noqa: E731
    recording = node(edac("uncorrectable", 0, errors), ("node_boot_time_seconds", {}, reboot()))
    [incident] = (i for i in recording.report.incidents if i.kind == "node.hardware_error")
    assert incident.resolved_ms
