"""Lines of the kernel log, all the way to incidents."""

from datetime import UTC, datetime, timedelta

import pytest

from rackwatch.core.errors import InputError
from rackwatch.core.kernel_patterns import pattern_table
from rackwatch.core.settings.base import parse
from rackwatch.core.settings.site import Site
from rackwatch.traces.readers import kernel_log
from rackwatch.traces.replay import replay_items
from tests.traces.text_reading import Reading

START = datetime(2026, 3, 5, 10, tzinfo=UTC)
GPU = "n1/0000:19:00"
HARDWARE, SETUP = "node.hardware_error", "node.misconfigured"
IDENTITY = "NVRM: GPU at PCI:0000:19:00: GPU-00000000-0000-0000-0000-000000000001"
PORT = "pcieport 0000:18:01.0:"
MLX = "mlx5_core 0000:2a:00.0"
AMD = "amdgpu 0000:19:00.0: amdgpu:"
CANNOT_RECOVER = "nvidia 0000:19:00.0: AER: can't recover (no error_detected callback)"
PROBE_FAILED = (
    "nvidia 0000:19:00.0: probe with driver nvidia failed with error -1",
    "NVRM: The NVIDIA probe routine failed for 1 device(s).",
)
NONE_STARTED = "NVRM: None of the NVIDIA devices were initialized."
SUBJECT = "NVRM: The NVIDIA GPU 0000:19:00.0 (PCI ID: 10de:1db1)"


def read(*lines, site=None):
    """A line is a message, or a second and a message."""
    timed = (line if isinstance(line, tuple) else (0, line) for line in lines)
    text = "".join(f"{START + timedelta(seconds=s)} n1 kernel: {line}\n" for s, line in timed)
    return Reading(kernel_log, text, kernel_patterns=site.kernel_patterns if site else ())


def replay(*lines, site=None):
    reading = read(*lines, site=site)
    return replay_items([*reading.inventories, *reading.events], site or Site())


def raised(*lines, site=None):
    incidents = replay(*lines, site=site).incidents
    return [(i.kind, i.target, i.severity) for i in incidents if i.severity != "info"]


def xid(code, rest, bus="19"):
    return f"NVRM: Xid (PCI:0000:{bus}:00): {code}, {rest}"


@pytest.mark.parametrize(
    ("severity", "line"),
    [
        ("critical", "EDAC MC2: 3 UE memory scrubbing error on CPU_SrcID#1_MC#0_Chan#1_DIMM#0"),
        ("critical", "mce: [Hardware Error]: CPU 9: Machine Check Exception: 5 Bank 1: bd80000"),
        ("warning", "mce: [Hardware Error]: CPU 0: Machine Check: 0 Bank 4: be00000000800400"),
        ("critical", "[Hardware Error]: Uncorrected, software restartable error."),
        ("critical", "{2}[Hardware Error]: event severity: fatal"),
        ("warning", "{2}[Hardware Error]: event severity: recoverable"),
        ("warning", "[Hardware Error]: event severity: fatal"),
        ("critical", "Memory failure: 0x1f: Killing a:7 due to hardware memory corruption"),
        ("warning", "Memory failure: 0x1f: recovery action for free buddy page: Recovered"),
        ("critical", f"{PORT} AER: Uncorrected (Fatal) error received: id=0018"),
        ("critical", f"{PORT} AER: Uncorrectable (Fatal) error message received from 0000:20:00.0"),
        ("warning", f"{PORT} AER: Multiple Uncorrectable (Non-Fatal) error received: 0000:20:00.0"),
        ("critical", f"{PORT} DPC: ERR_FATAL detected"),
        ("warning", f"{PORT} DPC: containment event, status:0x1f01 source:0x0000"),
        ("warning", "nvme nvme3: controller is down; will reset: CSTS=0x3, PCI_STATUS=0x10"),
        ("warning", "nvme nvme3: I/O tag 2 (2) opcode 0x2 (Read) QID 4 timeout, reset controller"),
        ("critical", "nvme nvme3: Disabling device after reset failure: -19"),
        ("warning", "critical medium error, dev nvme1n1, sector 8 op 0x0:(READ)"),
        ("warning", "EXT4-fs (md0): Remounting filesystem read-only"),
        ("warning", "watchdog: BUG: soft lockup - CPU#3 stuck for 26s! [a:1]"),
        ("critical", "NMI watchdog: Watchdog detected hard LOCKUP on cpu 4"),
        ("critical", "watchdog: CPU4: Watchdog detected hard LOCKUP on cpu 5"),
        ("critical", f"{MLX}: poll_health:840:(pid 0): Fatal error 1 detected"),
        ("warning", f"{MLX}: temp_warn:171:(pid 0): High temperature on sensors with bit set 0"),
    ],
)
def test_a_fault_of_the_node(severity, line):
    report = replay(line)
    assert [(i.kind, i.target, i.severity) for i in report.incidents] == [
        (HARDWARE, "n1", severity)
    ]
    assert any(action.type == "drain" for action in report.actions) == (severity == "critical")


def test_corrected_and_routine_lines_make_no_event():
    reading = read(
        "EDAC MC0: 1 CE memory read error on CPU_SrcID#0_MC#0_Chan#0_DIMM#0",
        "mce: [Hardware Error]: Machine check events logged",
        "mce: [Hardware Error]: CPU 0: Machine Check: 0 Bank 7: 8c00004000010090",
        "{1}[Hardware Error]: event severity: corrected",
        "[Hardware Error]: Corrected error, no action required.",
        f"{PORT} AER: Multiple Corrected error received: 0000:19:00.0",
        f"{PORT} AER: Correctable error message received from 0000:19:00.0",
        "nvidia 0000:19:00.0: PCIe Bus Error: severity=Correctable, type=Data Link Layer",
        "nvidia 0000:19:00.0:   device [10de:2330] error status/mask=00001000/0000a000",
        "nvidia 0000:19:00.0:    [12] Timeout",
        f"{PORT} DPC: error containment capabilities: Int Msg #0, RPExt+ PoisonedTLP+",
        "pci 0000:20:00.0: BAR 13: failed to assign [io  size 0x1000]",
        "nvidia: module verification failed: signature and/or required key missing",
        "NMI watchdog: Enabled. Permanently consumes one hw-PMU counter.",
        "nvme nvme0: Shutdown timeout set to 8 seconds",
        "EXT4-fs (sda2): re-mounted. Opts: errors=remount-ro",
        "I/O error, dev loop3, sector 0 op 0x0:(READ)",
        "lpc_ich: probe of 0000:00:1f.0 failed with error -16",
        f"{MLX}: mlx5_pcie_event:301:(pid 9): Detected insufficient power on the PCIe slot (27W).",
        f"{MLX} eth2: Link up",
        f"{AMD} 0 uncorrectable hardware errors detected in umc block",
        f"{AMD} socket: 0, die: 1, 10 new correctable hardware errors detected in umc block",
        "ACPI Error: AE_NOT_FOUND, While resolving a named reference",
    )
    assert reading.events == []


FATAL = f"{PORT} AER: Uncorrectable (Fatal) error message received from 0000:18:01.0"
NOT_RECOVERED = f"{PORT} AER: device recovery failed"


@pytest.mark.parametrize(
    ("lines", "incidents"),
    [
        ([FATAL, CANNOT_RECOVER, NOT_RECOVERED], [("gpu.hardware_error", GPU, "critical")]),
        ([FATAL, (30, xid(79, "gone"))], [("gpu.lost", GPU, "critical")]),
        (
            [IDENTITY, f"{PORT} DPC: containment event, ERR_FATAL received from 0000:19:00.0"],
            [("gpu.hardware_error", GPU, "critical")],
        ),
        (
            [FATAL.replace("(Fatal", "(Non-Fatal"), CANNOT_RECOVER, NOT_RECOVERED],
            [("gpu.hardware_error", GPU, "warning")],
        ),
        (
            [FATAL, CANNOT_RECOVER, CANNOT_RECOVER.replace(":19:", ":1a:"), NOT_RECOVERED],
            [(HARDWARE, "n1", "critical")],
        ),
        ([FATAL, xid(31, "a fault"), NOT_RECOVERED], [(HARDWARE, "n1", "critical")]),
        (
            [FATAL, (900, xid(79, "gone"))],
            [(HARDWARE, "n1", "critical"), ("gpu.lost", GPU, "critical")],
        ),
    ],
)
def test_a_pcie_fault_is_the_gpus_if_the_gpu_is_under_it(lines, incidents):
    assert raised(*lines) == incidents


@pytest.mark.parametrize(
    ("line", "kind", "severity"),
    [
        ("{3}10 new uncorrectable hardware errors detected in umc block", "memory_failing", "c"),
        ("1 uncorrectable hardware errors detected in gfx block", "hardware_error", "c"),
        ("GPU reset(2) failed", "lost", "c"),
        ("GPU reset begin!", "hardware_error", "w"),
    ],
)
def test_amdgpu(line, kind, severity):
    ((found, target, gravity),) = raised(f"{AMD} {line}")
    assert (found, target, gravity[0]) == (f"gpu.{kind}", GPU, severity)


def test_the_reset_of_a_hive_follows_the_gpu_at_fault():
    resets = [f"amdgpu 0000:{bus}:00.0: amdgpu: GPU reset begin!" for bus in (19, 20, 21, 22)]
    fault = f"{AMD} uncorrectable hardware error(ERREVENT_ATHUB_INTERRUPT) detected!"
    assert raised(fault, *resets) == [("gpu.hardware_error", GPU, "critical")]


TOO_OLD = (SUBJECT, "NVRM: installed in this system is not supported by open", *PROBE_FAILED)
NEEDS_OPEN = "NVRM: installed in this system requires use of the NVIDIA open kernel modules."
NO_INIT = "NVRM: GPU 0000:19:00.0: RmInitAdapter failed! (0x22:0x56:884)"
NOUVEAU = "NVRM: GPU 0000:19:00.0 is already bound to nouveau."
LEGACY = ("NVRM: ignoring the legacy GPU 0000:19:00.0", *PROBE_FAILED)


@pytest.mark.parametrize(
    ("lines", "severity"),
    [
        ((*TOO_OLD, NONE_STARTED), "critical"),
        (TOO_OLD, "warning"),
        (
            (SUBJECT, NEEDS_OPEN, NO_INIT, "NVRM: GPU 0000:19:00.0: rm_init_adapter failed"),
            "critical",
        ),
        ((f"{SUBJECT}#012{NEEDS_OPEN}", NO_INIT), "critical"),
        ((*LEGACY, NONE_STARTED), "critical"),
        ((NOUVEAU,), "warning"),
        ((NOUVEAU, "NVRM: No NVIDIA devices probed."), "critical"),
        (("NVRM: API mismatch: the client has the version 1.2, but",), "warning"),
        (("nvidia: disagrees about version of symbol module_layout",), "warning"),
    ],
)
def test_a_driver_that_does_not_fit(lines, severity):
    (incident,) = replay(*lines).incidents
    assert (incident.kind, incident.target, incident.severity) == (SETUP, "n1", severity)
    assert "driver" in incident.summary.rpartition("; ")[2]
    assert "replace" not in incident.summary


def test_a_skipped_card_excuses_no_other():
    assert read(*LEGACY).events == []
    other = "nvidia: probe of 0000:3b:00.0 failed with error -1"
    assert raised(LEGACY[0], other, *LEGACY[1:]) == [("gpu.lost", "n1/0000:3b:00", "critical")]


def drops(*seconds, port="eth2"):
    return [(second, f"{MLX} {port}: Link down") for second in seconds]


def test_a_link_that_keeps_dropping():
    assert raised(*drops(0, 20, 40, 4000)) == [("link.flapping", "n1/eth2", "warning")]
    assert replay(*drops(0, 600), *drops(700, port="eth3")).incidents == []
    assert raised(*drops(0, 30_000, 60_000)) == []


def test_links_that_train_after_each_boot_do_not_flap():
    boots = [[(s, "Linux version 6.8"), *drops(s + 20, s + 30, s + 40)] for s in (0, 900, 1800)]
    assert raised(*(line for boot in boots for line in boot)) == []


def exception(second, pid, gpc=2):
    place = f"Graphics SM Warp Exception on (GPC {gpc}, TPC 3, SM 0): Illegal Instruction"
    return second, xid(13, f"pid={pid}, name=python3, {place}")


def test_xid_13_at_one_place_in_one_process_after_another():
    lines = [exception(i * 7200, 100 + i) for i in range(3)]
    trailing = (14_400, xid(13, "Graphics Exception: ESR 0x1=0x2"))
    assert raised(*lines, trailing) == [("gpu.hardware_error", GPU, "warning")]


@pytest.mark.parametrize(
    "lines",
    [
        [exception(i * 7200, 100) for i in range(5)],
        [exception(i, 100 + i) for i in range(5)],
        [exception(i * 7200, 100 + i, gpc=i) for i in range(5)],
        [exception(i * 7200, 100 + i, gpc) for i in range(5) for gpc in range(4)],
    ],
    ids=["one process", "one burst", "other places", "everywhere each time"],
)
def test_xid_13_that_is_the_programs_fault(lines):
    assert raised(*lines) == []


@pytest.mark.parametrize(
    ("flags", "severity"),
    [("No, D-RST: No", "warning"), ("No, D-RST: Yes", "critical"), ("Yes, D-RST: No", "critical")],
)
def test_xid_94_is_as_grave_as_its_flags(flags, severity):
    lines = xid(94, f"Contained: SM (0x1). RST: {flags}"), xid(94, "pid=4, Ch 00000008")
    assert raised(*lines) == [("gpu.memory_failing", GPU, severity)]


def test_xid_45_stands_in_for_the_cause_that_it_names():
    def clean_up(cause):
        return raised(xid(45, f"Ch 1 caused by previous Xid {cause}"), xid(45, "Ch 2"))

    assert clean_up(149) == [("link.errors", GPU, "warning")]
    assert clean_up(48) == [("gpu.memory_failing", GPU, "critical")]
    assert clean_up(31) == []


def test_non_fatal_nvlink_errors():
    def errors(links, contained=0, bus="19"):
        text = f"RLW_SRC_TRACK Nonfatal XC{contained} i0 Link"
        return [xid(145, f"{text} {link:02} (0x00000002 0x00000008)", bus) for link in links]

    assert raised(*errors([3] * 20)) == []
    assert raised(*errors(range(18))) == [("link.errors", GPU, "warning")]
    assert raised(*errors([3], 1), *errors([3], 1, "3b")) == [("link.errors", "n1", "warning")]


def test_what_looks_like_a_fault_is_told_once_and_opens_nothing():
    odd = [(i, f"{MLX}: frobnicate:{i}: ring 0x{i:x} failed") for i in range(500)]
    lines = *odd, (4000, odd[0][1]), (4000, "usb 1-1: device descriptor read error")
    events = [(event.device, event.code, event.text) for event in read(*lines).events]
    assert events == [("n1", "log.unexplained", odd[0][1])] * 2
    assert replay(*lines).incidents == []
    assert len(read(*(f"NVRM: {'x' * i} failed" for i in range(1, 99))).events) == 10


def site_with(*patterns):
    return parse(Site, {"kernel_patterns": list(patterns)})


def test_a_sites_own_patterns_come_first():
    site = site_with(
        {
            "name": "site.lustre",
            "match": r"^LustreError: .*evicted by (?P<target>\S+)",
            "severity": "critical",
            "meaning": "an eviction",
            "advice": "Mount it again.",
        },
        {"name": "site.busy", "match": r"soft lockup .*\[backup:", "routine": True},
        {"name": "site.fpga", "match": "xdma {pci}: stall", "kind": HARDWARE, "times": 2},
    )
    lines = "LustreError: 167-0: evicted by ost3", "watchdog: BUG: soft lockup - CPU#1 [backup:9]"
    stall = "xdma 0000:77:00.0: stall"
    (incident,) = replay(*lines, stall, site=site).incidents
    assert (incident.kind, incident.severity) == ("site.lustre", "critical")
    assert incident.summary == "n1 reported an eviction; mount it again."
    assert incident.evidence[0].evidence["target"] == "ost3"
    assert raised(stall, (60, stall), site=site) == [(HARDWARE, "n1", "warning")]


@pytest.mark.parametrize(
    ("change", "complaint"),
    [
        ({"match": "("}, "not a regular expression"),
        ({"match": "{pci} {pci}"}, "not a regular expression"),
        ({"match": "x*"}, "every line"),
        ({"name": "xid.79"}, "must be like `site."),
        ({"kind": "node.hardware"}, "did you mean 'node.hardware_error'"),
        ({"after": "pcie.fatl"}, "did you mean 'pcie.fatal'"),
        ({"routine": True, "severity": "critical"}, "takes no severity"),
        ({"name": "site.b"}, "twice"),
    ],
)
def test_a_bad_pattern_is_refused(change, complaint):
    with pytest.raises(InputError, match=f"kernel_patterns.*{complaint}"):
        site_with({"name": "site.a", "match": "a"} | change, {"name": "site.b", "match": "b"})


def test_the_table_is_whole():
    patterns = pattern_table().patterns
    names = [pattern.name for pattern in patterns]
    for pattern in patterns:
        assert {*pattern.after, *pattern.since_boot} <= {*names, "xid.79"}
        if pattern.kind:
            assert names.count(pattern.name) == 1
            assert {"meaning", "advice"} <= pattern.model_fields_set


def test_a_sites_pattern_sees_what_the_kernel_says_of_a_process():
    site = site_with({"name": "site.nccl", "match": "segfault at .* in libnccl"})
    line = "python[7]: segfault at 0 ip 1 sp 2 error 4 in libnccl.so"
    for text, count in ((f"3,1,5,-;{line}", 1), (f"{START} n1 {line}", 0)):
        reading = Reading(kernel_log, text, kernel_patterns=site.kernel_patterns)
        assert len(reading.events) == count


@pytest.mark.parametrize(
    "wording",
    [
        "mce: [Hardware Error]: CPU 3: Machine Check Exception: {} Bank 5: {}",
        "mce: [Hardware Error]: CPU 3: Machine Check: {} Bank 5: {}",
        "[Hardware Error]: CPU 3: Machine Check Exception: {} Bank 5: {}",
        "CPU 3: Machine Check Exception: {:>16} Bank 5: {}",
        "EDAC skx MC0: CPU 3: Machine Check Exception: 0x{} Bank 5: 0x{}",
    ],
)
def test_a_machine_check_is_as_grave_as_its_bits(wording):
    for mcg, status, severities in (
        ("0", "9c00004001010092", []),
        ("5", "cc00008000010090", []),
        ("0", "b200000000800400", ["warning"]),
        ("f", "bd80000000100134", ["critical"]),
        ("4", "9200000000000175", ["critical"]),
    ):
        lines = IDENTITY, wording.format(mcg, status)
        assert [severity for *_, severity in raised(*lines)] == severities


def test_a_crash_is_critical_only_if_the_kernel_stops():
    oops = "divide error: 0000 [#1] SMP"
    assert raised(oops) == [(HARDWARE, "n1", "warning")]
    assert raised(oops, "Kernel panic - not syncing: Fatal") == [(HARDWARE, "n1", "critical")]
    (hung,) = replay("INFO: task a:1 blocked for more than 120 seconds.").incidents
    assert hung.severity == "info"
    assert read(IDENTITY, "traps: a[7] general protection fault ip:1 sp:2 error:0").events == []


def test_a_gpu_that_leaves_its_slot():
    removed = "NVRM: Attempting to remove device 0000:19:00.0 with non-zero usage count!"
    assert raised(f"{PORT} pciehp: Slot(2): Link Down", removed) == [("gpu.lost", GPU, "critical")]
    assert raised(removed) == [(SETUP, "n1", "warning")]


def test_a_driver_that_gets_no_gpu_is_right_only_beside_vfio():
    none = (600, "NVRM: No NVIDIA devices probed.")
    vfio = "vfio-pci 0000:19:00.0: enabling device (0000 -> 0002)"
    assert raised("VFIO - User Level meta-driver", none) == [(SETUP, "n1", "critical")]
    assert raised(vfio, none) == []
    assert raised(vfio, (9, "Linux version 6.8"), none) == [(SETUP, "n1", "critical")]


@pytest.mark.parametrize(
    ("line", "severity"),
    [
        ("NVRM: in this system is not supported by the 304.43 NVIDIA Linux", "critical"),
        ("NVRM: nvidia.ko because it does not include the required GPU", "warning"),
    ],
)
def test_a_piece_of_the_drivers_complaint_explains_a_failed_probe(line, severity):
    assert raised(SUBJECT, line, *PROBE_FAILED) == [(SETUP, "n1", severity)]


def test_an_infiniband_port_flaps_and_a_roce_port_only_once():
    port = [(s, f"{MLX} mlx5_2: Port: 1 Link DOWN") for s in (0, 900, 1800, 2700)]
    assert raised(*port) == [("link.flapping", "n1/mlx5_2:1", "warning")]
    both = sorted(port + drops(1, 901, 1801, 2701))
    assert raised(*both) == [("link.flapping", "n1/eth2", "warning")]


def test_the_ports_of_pods_do_not_flap():
    def drops_at(*functions):
        lines = (f"mlx5_core 0000:2a:00.{each} eth2: Link down" for each in functions)
        return [(900 * i, line) for i, line in enumerate(lines, 1)]

    virtual = "mlx5_core 0000:2a:00.2 eth2: renamed from ens2f0v0"
    assert raised(*drops_at(2, 3, 4, 5)) == []
    assert raised(*drops(0, 900, 1800, port="net1")) == []
    assert raised(virtual, *drops_at(2, 2, 2)) == []
    assert raised(virtual, *drops_at(0, 0, 0)) == [("link.flapping", "n1/eth2", "warning")]
