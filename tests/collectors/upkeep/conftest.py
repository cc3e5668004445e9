import time

import pytest

from rackwatch.collectors.gpu_slots import GpuSlots
from rackwatch.collectors.setup import Flags, Setup
from rackwatch.core.records import Gpu
from rackwatch.core.settings.site import Site
from tests.support import nvml_stub
from tests.support.stand_ins import StandIns


@pytest.fixture(autouse=True)
def programs(nvml_library, tmp_path, monkeypatch):
    """No test here can reach a real program. The library is built first, by a real compiler."""
    return StandIns(tmp_path, monkeypatch)


class Node:
    """A made-up /proc and /sys, and an agent's directory."""

    def __init__(self, root):
        self.proc, self.sysfs, self.directory = root / "proc", root / "sys", root / "agent/n1"
        (self.proc / "sys/kernel/random").mkdir(parents=True)
        (self.proc / "sys/kernel/random/boot_id").write_text("aa-11\n")
        self.booted(86_400)

    def booted(self, ago_s):
        (self.proc / "stat").write_text(f"cpu 1\nbtime {int(time.time() - ago_s)}\n")

    def setup(self, **site):
        return Setup(Site(**site), "n1", Flags(sysfs=self.sysfs), proc=self.proc)

    def expect(self, count):
        self.directory.mkdir(parents=True)
        gpus = [Gpu(i, nvml_stub.pci(i), nvml_stub.uuid(100 + i)) for i in range(count)]
        GpuSlots(self.directory).learn(gpus)

    def process(self, pid, name, *files):
        (self.proc / f"{pid}/fd").mkdir(parents=True)
        for each in ("comm", "cmdline"):
            (self.proc / f"{pid}/{each}").write_text(name)
        for number, file in enumerate(files):
            (self.proc / f"{pid}/fd/{number}").symlink_to(file)

    def enter_container(self):
        for process, namespace in (("1", "mnt:[1]"), ("self", "mnt:[2]")):
            (self.proc / process / "ns").mkdir(parents=True)
            (self.proc / process / "ns/mnt").symlink_to(namespace)


@pytest.fixture
def node(tmp_path):
    return Node(tmp_path)
