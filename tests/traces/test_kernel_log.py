import json
from datetime import datetime
from pathlib import Path
from zoneinfo import ZoneInfo

import pytest

from rackwatch.core.records import Gpu
from rackwatch.core.times import to_iso, to_ms
from rackwatch.traces.readers import kernel_log
from tests.traces.text_reading import Reading

XID = "NVRM: Xid (PCI:0000:19:00): 48, pid=12, name=train, DBE"
GPU = "node/0000:19:00"
UUID = "GPU-00000000-0000-0000-0000-000000000001"


def read(*lines, **hints):
    return Reading(kernel_log, "\n".join(lines) + "\n", **hints)


def times(reading):
    return [to_iso(event.time_ms)[:19] for event in reading.events]


def journal(message, second=0, boot="a"):
    micros = str((1_709_632_800 + second) * 10**6)
    entry = {"__REALTIME_TIMESTAMP": micros, "_BOOT_ID": boot, "_HOSTNAME": "n1"}
    return json.dumps(entry | {"_TRANSPORT": "kernel", "MESSAGE": message})


@pytest.mark.parametrize(
    ("line", "node", "time"),
    [
        (XID, "node", "1970-01-01T00:00:00"),
        (f"[   61.500000] {XID}", "node", "1970-01-01T00:01:01.5"),
        (f"<4>[   61.500000][ T123] {XID}", "node", "1970-01-01T00:01:01.5"),
        (f"\x1b[32m[   61.500000] \x1b[0m\x1b[33m{XID}\x1b[0m", "node", "1970-01-01T00:01:01.5"),
        (f"4,907,61500000,-,caller=T1;{XID}", "node", "1970-01-01T00:01:01.5"),
        (f"[   61.500000] n1 kernel: {XID}", "n1", "1970-01-01T00:01:01.5"),
        (f"n1: [   61.500000] {XID}", "n1", "1970-01-01T00:01:01.5"),
        (f"n1: {XID}", "n1", "1970-01-01T00:00:00"),
        (f"[Tue Mar  5 10:00:00 2024] {XID}", "node", "2024-03-05T10:00:00"),
        (f"[二 3月  5 10:00:00 2024] {XID}", "node", "2024-03-05T10:00:00"),
        (f"[Di Mär  5 10:00:00 2024] {XID}", "node", "2024-03-05T10:00:00"),
        (f"kern  :warn  : 2024-03-05T11:00:00,250000+01:00 {XID}", "node", "2024-03-05T10:00:00.2"),
        (f"[Mar 5 10:00] {XID}", "node", "2000-03-05T10:00:00"),
        (f"Feb 29 10:00:00 n1 kernel: {XID}", "n1", "2000-02-29T10:00:00"),
        (f"Mar 05 10:00:00.250000 n1 kernel: {XID}", "n1", "2000-03-05T10:00:00.25"),
        (f"<4>Mar  5 10:00:00 n1 kernel: [ 61.5] {XID}", "n1", "2000-03-05T10:00:00"),
        (f"/var/log/kern.log.1:Mar  5 10:00:00 n1 kernel: {XID}", "n1", "2000-03-05T10:00:00"),
        (f"2024-03-05T05:00:00-0500 n1 kernel: {XID}", "n1", "2024-03-05T10:00:00"),
        (f"Tue 2024-03-05 10:00:00 UTC n1 kernel: {XID}", "n1", "2024-03-05T10:00:00"),
        (f"1709632800.000000 n1 kernel: {XID}", "n1", "2024-03-05T10:00:00"),
        (f"<4>1 2024-03-05T10:00:00Z n1 kernel - - - {XID}", "n1", "2024-03-05T10:00:00"),
        (f'<4>1 2024-03-05T10:00:00Z n1 kernel - - [a b="]"] {XID}', "n1", "2024-03-05T10:00:00"),
        (journal(XID), "n1", "2024-03-05T10:00:00"),
        (journal(list(XID.encode())), "n1", "2024-03-05T10:00:00"),
    ],
)
def test_every_prefix_gives_the_same_event(line, node, time):
    (event,) = read(line).events
    assert (event.device, event.code, event.text) == (f"{node}/0000:19:00", "xid.48", XID)
    assert event.details == {"pid": "12", "process": "train"}
    assert to_iso(event.time_ms).startswith(time)


@pytest.mark.parametrize(
    ("rest", "code", "details"),
    [
        ("(0000:19:00): 13, Graphics", 13, {}),
        ("(PCI:0000:19:00): 63, pid=5, Row Remapper", 63, {"pid": "5"}),
        ("(PCI:0000:19:00): 31, pid=5, name=a::b, Ch 1", 31, {"pid": "5", "process": "a::b"}),
        ("(PCI:0000:19:00): 79, pid='<unknown>', name=<unknown>, has fallen off the bus", 79, {}),
        ("(PCI:0000:19:00 GPU-I:05 GPU-CI:00): 94, Contained", 94, {}),
        ("(PCI:0000:19:00): 45, Ch 1 caused by previous Xid 62", 45, {"caused_by": "62"}),
        (
            "(PCI:0000:19:00): 154, GPU recovery action changed from 0x0 (None) to 0x2 (Reboot)",
            154,
            {"recovery_action": "2"},
        ),
        (
            "(PCI:0000:19:00): 149, NETIR_LINK_EVT  Fatal   XC0 i0 Link 08 (0x026001c6 0x00000000)",
            149,
            {"fatal": "true", "link": "8", "subcode": "38"},
        ),
        (
            "(PCI:0000:19:00): 145, RLW_SRC_TRACK Nonfatal XC1 i0 Link -1 (0x00700002 0x00000008)",
            145,
            {"fatal": "false", "link": "-1", "subcode": "7", "cross_contained": "1"},
        ),
    ],
)
def test_xid_shapes(rest, code, details):
    (event,) = read(f"NVRM: Xid {rest}").events
    assert (event.device, event.code, event.details) == (GPU, f"xid.{code}", details)


def test_an_sxids_verdict_carries_over_to_its_other_lines():
    start = "nvidia-nvswitch1: SXid (PCI:0008:c4:00.0): 20034,"
    reading = read(f"{start} Fatal, Link 30 LTSSM", f"{start} Severity 1", f"{start} Data {{0x1}}")
    assert reading.counts == {("node/0008:c4:00", "sxid.20034"): 3}
    assert [event.details for event in reading.events] == [{"fatal": "true", "link": "30"}] * 3


def test_fabric_manager():
    reading = read(
        "[Mar 05 2024 10:00:00] [ERROR] [tid 8] detected NVSwitch fatal error 20034 on fid 0"
        " on NVSwitch pci bus id 00000000:C4:00.0 physical id 3 port 33"
    )
    assert reading.counts == {("node/0000:c4:00", "sxid.20034"): 1}
    assert reading.events[0].details == {"fatal": "true", "link": "33"}
    assert times(reading) == ["2024-03-05T10:00:00"]


OFF_BUS = "NVRM: GPU 0000:19:00.0: GPU has fallen off the bus."
OFF_BUS_LINES = (
    "NVRM: The NVIDIA GPU 0000:19:00.0",
    "NVRM: (PCI ID: 10de:2330) installed in this system has",
    "NVRM: fallen off the bus and is not responding to commands.",
)
NO_INIT = "NVRM: GPU 0000:19:00.0: RmInitAdapter failed! (0x62:0x40:2477)"


@pytest.mark.parametrize(
    ("lines", "found"),
    [
        ([OFF_BUS], (GPU, "gpu.off_bus")),
        (OFF_BUS_LINES, (GPU, "gpu.off_bus")),
        (["4,1,5,-;" + "\\x0a".join(OFF_BUS_LINES)], (GPU, "gpu.off_bus")),
        (["NVRM: Xid (PCI:0000:19:00): 79, gone", OFF_BUS], (GPU, "xid.79")),
        ([NO_INIT, "NVRM: GPU 0000:19:00.0: rm_init_adapter failed"], (GPU, "gpu.init_failed")),
        (["nvidia: probe of 0000:19:00.0 failed with error -1"], (GPU, "gpu.init_failed")),
        (["nvidia 0000:19:00.0: probe with driver nvidia failed"], (GPU, "gpu.init_failed")),
        (["NVRM: The NVIDIA probe routine failed for 1 device(s)."], ("node", "gpu.init_failed")),
        (["nvidia-peermem free_callback:127 ERROR detected"], ("node", "peermem.error")),
    ],
)
def test_other_faults_count_once(lines, found):
    assert read(*lines).counts == {found: 1}


def test_identity_lines_become_inventory():
    reading = read(f"NVRM: GPU at PCI:0000:19:00: {UUID}", "NVRM: GPU Board Serial Number: 165")
    assert reading.inventories[-1].gpus == (Gpu(None, "0000:19:00", UUID, "165"),)


def test_a_boot_counts_once_and_stays_after_what_came_before():
    reading = read(
        f"[ 900.000000] n1 kernel: {XID}",
        f"-- Boot {'a' * 32} --",
        "[   0.000000] n1 kernel: microcode: updated early",
        "[   0.000000] n1 kernel: Linux version 6.8.0",
        f"[  10.000000] n1 kernel: {XID}",
    )
    assert [(event.time_ms, event.code) for event in reading.events] == [
        (900_000, "xid.48"),
        (900_001, "node.boot"),
        (910_001, "xid.48"),
    ]


def test_a_new_boot_id_is_a_boot():
    assert read(journal("a"), journal("b", 5, boot="b")).counts == {("n1", "node.boot"): 1}


def test_dmesg_human_steps_add_up():
    reading = read("[Mar 5 10:00] eth0 up", "[  +2.000000] eth1 up", f"[  +3.000000] {XID}")
    assert times(reading) == ["2000-03-05T10:00:05"]


def test_repeats_and_hosts():
    reading = read(
        f"Mar  5 10:00:00 n1 kernel: {XID}",
        f"Mar  5 10:00:00 n2 kernel: message repeated 4 times: [ [  7.100000] {XID}]",
        "Mar  5 10:00:01 n1 last message repeated 2 times",
        f"Mar  5 10:00:02 n1 monitor[7]: saw {XID}",
        node="ignored",
    )
    assert reading.counts == {("n1/0000:19:00", "xid.48"): 3, ("n2/0000:19:00", "xid.48"): 4}
    assert {event.text for event in reading.events} == {XID}


def test_a_word_in_dmesg_is_not_a_host():
    assert read("[ 1.0] raid disk[0]: ready", f"[ 2.0] {XID}").counts == {(GPU, "xid.48"): 1}


def test_nvidia_smi_reports_beside_a_log_keep_their_own_times():
    def report(clock):
        banner = "=" * 14 + "NVSMI LOG" + "=" * 14
        stamp = f"Timestamp : Tue Mar  5 {clock} 2024"
        return banner, stamp, "GPU 00000000:19:00.0", "  Clocks", "    SM : 9 MHz"

    reading = read(*report("09:00:00"), *report("09:00:05"), f"2024-03-05T10:00:00Z {XID}")
    clocks = [to_iso(int(time_ms))[11:19] for time_ms, _ in reading.points[GPU, "sm_clock_mhz"]]
    assert (clocks, times(reading)) == (["09:00:00", "09:00:05"], ["2024-03-05T10:00:00"])


def test_hints():
    line = f"2024-03-05 11:00:00 n1 kernel: {XID}"
    reading = read(line, node="x", rack="r1", timezone=ZoneInfo("Europe/Paris"))
    assert reading.counts == {("x/0000:19:00", "xid.48"): 1}
    assert times(reading) == ["2024-03-05T10:00:00"]
    assert [(each.node, each.rack) for each in reading.inventories] == [("x", "r1")]


@pytest.mark.parametrize(
    ("last", "year"),
    [
        ("Jan  1 00:00:09 n1 cron[1]: done", 2000),
        ("Jan  1 00:00:09 n1 dockerd[1]: time=2023-01-01T00:00:09Z", 2022),
        ("2023-01-02T00:00:00Z n1 kernel: eth0 up", 2022),
        ("-- Logs begin at Sat 2022-12-31, end at Sun 2023-01-01 09:00:00 UTC. --", 2022),
    ],
)
def test_new_year(last, year):
    stamps = ("Dec 31 23:59:58", "Jan  1 00:00:01", "Dec 31 23:59:59", "Jan  1 00:00:02")
    reading = read(*(f"{stamp} n1 kernel: {XID}" for stamp in stamps), last)
    assert [int(time[:4]) for time in times(reading)] == [year, year + 1, year, year + 1]
    assert any("no year" in warning for warning in reading.warnings) == (year == 2000)


def test_an_xid_cut_inside_its_code_is_not_another_xid():
    reading = read(f"[ 1.0] {XID}", "[ 2.0] NVRM: Xid (PCI:0000:19:00): 13")
    assert reading.counts == {(GPU, "xid.48"): 1}
    assert "cut short" in reading.warnings[-1]


@pytest.mark.parametrize(
    "line",
    [
        "[    1.000000] usb 1-1: new device",
        "[Tue Mar  5 10:00:00 2024] eth0: link up",
        "2024-03-05T10:00:00,000000+00:00 eth0: link is up",
        "Mar  5 10:00:00 n1 sshd[4]: session opened",
        "6,1,5,-;eth0 up",
        "-- No entries --",
    ],
)
def test_a_log_with_no_gpu_lines_is_empty(line):
    reading = read(line)
    assert (reading.events, reading.warnings) == ([], [])


@pytest.mark.parametrize(
    "head",
    [
        "2024/03/05 10:00:00.000, NVIDIA H100, 41, 70.1 W\n" * 3,
        "2024-03-05 10:00:00 n1 0 41 70.1\n" * 3,
        "2024-03-05 10:00:00\tn1\t0\t41\n" * 3,
        "1709632800,0,41,70\n" * 3,
        "0,41,70;5\n" * 3,
        "Notes on the nvidia-peermem errors\n",
        f"timestamp,node,temperature_c,note\n1,n1,41,{OFF_BUS}\n",
        "# gpu pwr gtemp\n# Idx W C\n0 70 41\n",
    ],
)
def test_tables_are_left_to_other_readers(head):
    assert not kernel_log.recognises(head)


def test_bug_report():
    text = (Path(__file__).parent / "fixtures/nvidia-bug-report.txt").read_text()
    reading = Reading(kernel_log, text)
    node = "n7.example.org"
    assert sorted(zip(times(reading), (e.code for e in reading.events), strict=True)) == [
        ("2024-12-30T22:00:00", "xid.31"),
        ("2025-01-03T08:00:00", "node.boot"),
        ("2025-01-03T08:10:00", "xid.94"),
        ("2025-01-03T08:10:00", "xid.94"),
        ("2025-01-03T08:20:00", "xid.79"),
        ("2025-01-03T09:00:00", "gpu.lost"),
    ]
    (inventory,) = reading.inventories
    assert (inventory.node, inventory.driver) == (node, "570.86.15")
    assert inventory.time_ms == to_ms(datetime.fromisoformat("2025-01-03T09:00Z"))
    assert [(gpu.index, gpu.pci, gpu.uuid[-1:], gpu.serial[-1:]) for gpu in inventory.gpus] == [
        (0, "0000:19:00", "1", "1"),
        (1, "0000:2a:00", "", ""),
        (2, "0000:3b:00", "3", "3"),
    ]
    assert reading.values == {
        (f"{node}/gpu0", "temperature_c"): [41],
        (f"{node}/gpu2", "temperature_c"): [88],
        (f"{node}/gpu2", "clock_event_reasons"): [0x4C],
        (f"{node}/gpu2", "sw_thermal_s_total"): [pytest.approx(900e-6)],
        (f"{node}/gpu2", "ecc_corrected_total"): [5],
        (f"{node}/gpu2", "ecc_uncorrected_total"): [3],
        (f"{node}/gpu2", "ecc_uncorrected_lifetime_total"): [7],
        (f"{node}/gpu2", "row_remap_pending"): [0],
        (f"{node}/gpu2", "row_remap_failed"): [1],
    }
    assert reading.warnings == []


@pytest.mark.parametrize(
    ("name", "counts"),
    [
        ("gpud-xid119-dmesg-T.log", {"/0000:9b:00 xid.119": 5}),
        ("gpud-xid-decode-iso.log", {"/0000:38:00 xid.13": 16, "/0000:38:00 xid.43": 1}),
        (
            "gpud-xid-iso.log",
            {
                "/0000:19:00 xid.48": 1,
                "/0000:19:00 xid.63": 1,
                "/0000:19:00 xid.94": 9,
                " peermem.error": 30,
            },
        ),
        ("gpud-kmsg-peermem.log", {" peermem.error": 7}),
        ("gpud-fabricmanager.log", {"/0000:86:00 sxid.12028": 1}),
        ("sxid-22013-lambda-docs.log", {"/0000:0a:00 sxid.22013": 12}),
    ],
)
def test_recordings(recordings, name, counts):
    reading = Reading(kernel_log, (recordings / "kernel" / name).read_text())
    assert {" ".join(key).removeprefix("node"): n for key, n in reading.counts.items()} == counts
    in_uptimes = ["uptimes were counted from 1970"] * (reading.events[0].time_ms < 10**12)
    assert [warning.partition(";")[0] for warning in reading.warnings] == in_uptimes


@pytest.mark.parametrize("host", ["n[1-99]", "(none)", "a,b"])
def test_an_odd_host_s_xid_does_not_fall_to_the_host_before(host):
    reading = read("Dec 20 10:00:00 n001 kernel: link up", f"Dec 20 10:00:01 {host} kernel: {XID}")
    assert [event.device for event in reading.events] == [f"{host}/0000:19:00"]


@pytest.mark.parametrize(
    ("stamp", "month"),
    [
        *[("april 19", 4), ("des. 19", 12), ("marras 19", 11), ("paź 19", 10), ("mrt 19", 3)],
        *[("апр 19", 4), ("Ağu 19", 8), ("Ιουλ 19", 7), ("de març 19", 3), ("Thg 10 19", 10)],
        *[("11月 19", 11), ("ก.พ. 19", 2), ("เม.ย. 19", 4), ("अप्रैल 19", 4), ("szept 19", 9)],
    ],
)
def test_months_in_other_languages(stamp, month):
    journal_line, dmesg_line = f"{stamp} 09:00:00 n1 kernel:", f"[pon {stamp} 09:00:00 2024]"
    assert times(read(f"{journal_line} {XID}")) == [f"2000-{month:02}-19T09:00:00"]
    assert times(read(f"{dmesg_line} {XID}")) == [f"2024-{month:02}-19T09:00:00"]


@pytest.mark.parametrize("host", ["10.1.2.3", "fd00::7", "gpu-7.example.org"])
def test_talos(host):
    reading = read(f"{host}: kern:     err: [2024-03-05T10:00:00.123456789Z]: {XID}")
    assert reading.counts == {(f"{host}/0000:19:00", "xid.48"): 1}
    assert (times(reading), reading.warnings) == (["2024-03-05T10:00:00"], [])


DATED = "2024-03-05T10:00:00Z n1 kernel:"


@pytest.mark.parametrize(
    ("line", "node", "doubts"),
    [
        (f"Smarch 5 10:00:01 n2 kernel: {XID}", "n2", ["no time"]),
        (f"05.03.24|n2|{XID}", "node", ["no host", "no time"]),
        (f"2024-03-05T10:00:00Z n2 {XID}", "node", ["no host"]),
        (f"[ 61.5] {XID}", "n1", ["no host", "uptimes"]),
    ],
)
@pytest.mark.parametrize("order", [1, -1])
def test_what_cannot_be_read_is_told(line, node, doubts, order):
    reading = read(*[f"{DATED} eth0 up", line][::order])
    assert reading.counts == {(f"{node}/0000:19:00", "xid.48"): 1}
    assert times(reading) == ["2024-03-05T10:00:00"]
    assert [warning[:7] for warning in reading.warnings] == doubts


def test_among_several_hosts_only_the_rest_of_a_message_has_the_host_before():
    start = f"{DATED} up", f"{DATED.replace('n1', 'n2')} {OFF_BUS_LINES[0]}"
    reading = read(*start, *(f"        {line}" for line in OFF_BUS_LINES[1:]))
    assert (reading.counts, reading.warnings) == ({("n2/0000:19:00", "gpu.off_bus"): 1}, [])
    assert read(*start, f"[Tue Mar  5 10:00:00 2024] {XID}").counts == {(GPU, "xid.48"): 1}


def test_a_log_with_no_times_says_so():
    assert "1970" in read(XID).warnings[0]


def test_a_boot_moves_back_with_a_clock_that_is_put_right():
    reading = read(
        "2024-03-05T18:00:00Z n1 kernel: Linux version 6.8.0",
        f"2024-03-05T18:00:05Z n1 kernel: {NO_INIT}",
        f"2024-03-05T10:00:09Z n1 kernel: {XID}",
    )
    assert times(reading) == [f"2024-03-05T10:00:0{second}" for second in (3, 8, 9)]
    assert "set back" in reading.warnings[0]


@pytest.mark.parametrize(
    "older",
    [["03-01T10:00:00", "03-01T11:00:00"], ["03-05T17:00:00", "03-05T16:00:00"]],
    ids=["a rotated file", "newest first"],
)
def test_older_lines_after_a_boot_do_not_move_it(older):
    boot = "2024-03-05T18:00:00Z n1 kernel: Linux version 6.8.0"
    reading = read(boot, *(f"2024-{time}Z n1 kernel: {XID}" for time in older))
    assert times(reading)[0] == "2024-03-05T18:00:00"


DATED_XID = f"[Tue Mar  5 10:00:00 2024] {XID}"


def nodes(reading):
    return [event.device.partition("/")[0] for event in reading.events]


@pytest.mark.parametrize(
    "heading",
    [
        f"{'-' * 15}\n{{}}\n{'-' * 15}",
        f"{'-' * 16}\n{{}}\n{'-' * 16}",
        "==> {}/dmesg <==",
        "\n==> /srv/logs/{}/var/log/kern.log.1 <==",
        "==> dmesg-{}.txt <==",
    ],
)
def test_a_heading_gives_the_host(heading):
    reading = read(heading.format("n1"), DATED_XID, heading.format("n2.lan"), DATED_XID)
    assert (nodes(reading), reading.warnings) == (["n1", "n2.lan"], [])


@pytest.mark.parametrize(
    "heading", [f"{'-' * 15}\nn[2-3] (2)\n{'-' * 15}", "==> old.log <==", "==> r1/n2/dmesg <=="]
)
def test_a_heading_with_no_single_host_is_warned_of(heading):
    reading = read("==> n1/dmesg <==", DATED_XID, heading, DATED_XID)
    assert nodes(reading) == ["n1", "node"]
    assert ["names no single host" in warning for warning in reading.warnings] == [True]


def test_a_lines_own_host_goes_before_its_headings():
    assert nodes(read("==> relay1/syslog <==", f"2024-03-05T10:00:00Z n1 kernel: {XID}")) == ["n1"]
