"""The kernel log, the host and the jobs, on files of our own."""

import os
from dataclasses import replace

import pytest

from rackwatch.collectors.boot import this_boot
from rackwatch.collectors.setup import Flags, PartialError, Setup
from rackwatch.collectors.source import AbsentError
from rackwatch.collectors.sources import kmsg
from rackwatch.collectors.sources.host import Host
from rackwatch.collectors.sources.jobs import Jobs
from rackwatch.collectors.sources.kmsg import KernelLog
from rackwatch.core.errors import UnavailableError
from rackwatch.core.records import Event
from rackwatch.core.settings.base import parse
from rackwatch.core.settings.site import Site
from tests.support.agents import xid_line

BOOT_MS = 1_790_000_000_000
NOW_MS = BOOT_MS + 1_000_000
UID = "0b5c1a52-7d1e-4f6a-9c3b-2f8e4d7a6b10"


def write(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)


def boot(setup, boot_id="first", time_ms=BOOT_MS, cpu="100 0 100 700 100 0 0 0 50 0"):
    stat = f"cpu  {cpu}\nbtime {time_ms // 1000}\n"
    write(setup.proc, {"sys/kernel/random/boot_id": boot_id, "stat": stat})


@pytest.fixture
def setup(tmp_path):
    flags = Flags(kmsg=tmp_path / "kmsg", sysfs=tmp_path / "sys")
    setup = Setup(Site(), "n1", flags, state_dir=tmp_path, proc=tmp_path / "proc")
    boot(setup)
    return setup


@pytest.fixture(params=["device", "file"])
def log(request, setup):
    """Starts a source on a log that so far holds some text, and returns a way to add more."""
    path, opened = setup.flags.kmsg, []

    def start(text):
        while opened:
            opened.pop().close()
        path.unlink(missing_ok=True)
        if request.param == "device":
            os.mkfifo(path)  # Like /dev/kmsg, it can be polled and has no size.
        opened.extend(
            [path.open("r+b" if request.param == "device" else "ab", 0), KernelLog(setup)]
        )
        file, source = opened
        file.write(text.encode())
        return source, lambda more: file.write(more.encode())

    yield start
    for each in opened:
        each.close()


def events(source, now_ms=NOW_MS):
    return [(e.code, e.time_ms - BOOT_MS) for e in source.read(now_ms) if isinstance(e, Event)]


BURST = "5,0,0,-;Linux version 6.8\n" + xid_line(1, 62) + " SUBSYSTEM=pci\n" + xid_line(2, 45)


def test_the_whole_burst_from_before_the_start_is_read_and_more_is_noticed(log):
    source, add = log(BURST)
    assert events(source) == [("xid.62", 5000), ("xid.45", 5000)]
    assert not source.wait(0.1)
    line = xid_line(3, uptime_s=999.5)
    add(line[:50])
    assert events(source) == []
    add(line[50:])
    assert source.wait(30)
    assert events(source) == [("xid.79", 999_500)]


def test_what_was_not_committed_is_read_again_at_the_same_time(log, setup):
    first = events(log(BURST)[0])
    boot(setup, time_ms=BOOT_MS + 3_600_000)  # The clock has been set.
    source, _ = log(BURST)
    assert events(source, NOW_MS + 3_600_000) == first
    source.commit()
    assert events(log(BURST + xid_line(3))[0]) == [("xid.79", 5000)]


@pytest.mark.parametrize("drift_ms", [-90_000, 7_200_000])
def test_a_new_line_is_dated_now_whatever_the_clocks_have_done_and_keeps_that_date(log, drift_ms):
    source, add = log(BURST)
    events(source)
    source.commit()
    add(line := xid_line(3, uptime_s=1000))
    assert events(source, NOW_MS + drift_ms) == [("xid.79", 1_000_000 + drift_ms)]
    assert events(log(BURST + line)[0], NOW_MS + 10**7) == [("xid.79", 1_000_000 + drift_ms)]


def test_a_new_boot_is_read_from_its_start(log, setup):
    source, _ = log(BURST)
    events(source)
    source.commit()
    boot(setup, "second", BOOT_MS + 500_000)
    assert events(log(xid_line(0) + "6,1,6000000,-;" + "x" * 500 + "\n")[0]) == [
        ("xid.79", 505_000)
    ]
    assert this_boot(setup).id == "second"


def test_a_follow_on_line_is_known_as_one_after_a_restart(log):
    source, _ = log(xid_line(0))
    events(source)
    source.commit()
    follow_on = "3,1,5100000,-;NVRM: GPU 0000:1a:00.0: GPU has fallen off the bus.\n"
    assert events(log(xid_line(0) + follow_on)[0]) == []


def test_a_file_is_followed_through_rotation_but_not_read_again_after_a_reboot(setup):
    path, source = setup.flags.kmsg, KernelLog(setup)
    path.write_text(BURST)
    assert len(events(source)) == 2
    source.commit()
    path.rename(path.with_suffix(".1"))
    path.write_text("2026-09-21T14:20:00+00:00 n1 kernel: NVRM: Xid (PCI:0000:1a:00): 48, DBE\n")
    assert events(source) + events(source) == [("xid.48", 400_000)]
    source.commit()
    source.close()
    boot(setup, "second", BOOT_MS + 500_000)
    assert events(source) == []
    source.close()


def test_an_overrun_is_told_and_reading_goes_on(setup, monkeypatch, caplog):
    os.mkfifo(setup.flags.kmsg)
    source = KernelLog(setup)
    steps = iter([xid_line(0, 13), BrokenPipeError(), xid_line(41), BlockingIOError()])

    def read(*_):
        if isinstance(step := next(steps), OSError):
            raise step
        return step.encode()

    with monkeypatch.context() as patch:
        patch.setattr(os, "read", read)
        assert [code for code, _ in events(source)] == ["xid.13", "xid.79"]
    assert "overwrote 40 lines" in caplog.text
    source.close()


def test_no_access_names_the_cure_and_no_device_is_quiet(setup, monkeypatch):
    monkeypatch.setattr(kmsg, "DEVICE", setup.flags.kmsg)
    with pytest.raises(AbsentError):
        KernelLog(replace(setup, flags=Flags())).read(NOW_MS)

    def refuse(*_):
        raise PermissionError(1, "Operation not permitted")

    with monkeypatch.context() as patch, pytest.raises(UnavailableError, match="CAP_SYSLOG"):
        patch.setattr(os, "open", refuse)
        KernelLog(setup).read(NOW_MS)


def test_host(setup):
    memory = "MemTotal:  4096 kB\nMemFree:  8 kB\nMemAvailable:  3072 kB\n"
    write(setup.proc, {"meminfo": memory, "uptime": "1000.5 2.0\n"})
    sensors = {
        "hwmon0/name": "nvme",
        "hwmon0/temp1_input": "95000",
        "hwmon1/name": "coretemp",
        "hwmon1/temp1_label": "Package id 0",
        "hwmon1/temp1_input": "61500",
        "hwmon2/name": "coretemp",
        "hwmon2/temp1_input": "",
    }
    write(setup.sysfs / "class/hwmon", sensors)
    host = Host(setup)
    assert host.read(NOW_MS)[0].values.tolist() == [[20, 1, 4, 61.5, 1000.5]]
    boot(setup, cpu="175 0 100 725 100 0 0 0 99 0")
    assert host.read(NOW_MS)[0].values[0, 0] == 75


@pytest.mark.parametrize(
    ("cgroup", "job"),
    [
        ("5:cpu:/\n4:devices:/slurm/uid_1000/job_123/step_0\n", "slurm:123"),
        ("4:devices:/slurm_n1/uid_1000/job_123\n3:cpu:/\n", "slurm:123"),
        ("0::/system.slice/slurmstepd.scope/job_77/step_batch/user/task_0\n", "slurm:77"),
        ("0::/system.slice/n1_slurmstepd.scope/s5K1KKYAYG5D00/step_0\n", "slurm:s5K1KKYAYG5D00"),
        (f"0::/kubepods/burstable/pod{UID}/3f2a\n", "pod:ml/train-0"),
        (f"0::/../kubepods-pod{UID.replace('-', '_')}.slice/cri-3f2a.scope\n", "pod:ml/train-0"),
        (f"0::/kubepods/pod{'a' * 32}/3f2a\n", f"pod:{'a' * 32}"),
        ("0::/user.slice/user-1000.slice/job_5/session-3.scope\n", None),
    ],
)
def test_a_process_is_traced_to_its_job(setup, tmp_path, cgroup, job):
    write(setup.proc, {"41/cgroup": cgroup, "42/cgroup": cgroup})
    (tmp_path / "pods" / f"ml_train-0_{UID}").mkdir(parents=True)
    [inventory] = Jobs(setup, lambda: {0: [], 3: [41, 42, 43]}, tmp_path / "pods").read(NOW_MS)
    assert inventory.jobs == ({3: (job,)} if job else {})


def test_jobs_are_sent_on_change_and_hidden_processes_are_told(setup):
    write(setup.proc, {"41/cgroup": "0::/slurmstepd.scope/job_7/step_0\n"})
    readings = iter([{0: None}, {0: [41]}, {0: [41]}, {0: []}, {0: [99]}])
    jobs = Jobs(setup, lambda: next(readings))
    with pytest.raises(AbsentError, match="MIG"):
        jobs.read(0)
    sent = [[inventory.jobs for inventory in jobs.read(0)] for _ in range(3)]
    assert sent == [[{0: ("slurm:7",)}], [], [{}]]
    with pytest.raises(PartialError, match="PID namespace"):
        jobs.read(0)


def test_the_kernel_log_has_the_nodes_faults_and_the_sites_patterns(setup):
    site = parse(Site, {"kernel_patterns": [{"name": "site.lustre", "match": "^LustreError"}]})
    messages = "EDAC MC0: 1 UE on DIMM#0", "LustreError: 11", "nvme nvme0: odd error", "eth0 up"
    records = (f"3,{i},5000000,-;{text}\n DEVICE=c1:0\n" for i, text in enumerate(messages))
    setup.flags.kmsg.write_text("".join(records))
    source = KernelLog(replace(setup, site=site))
    codes = ["memory.uncorrected", "site.lustre", "log.unexplained"]
    assert events(source) == [(code, 5000) for code in codes]
    source.close()
