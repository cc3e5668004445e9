"""What the first release's agent left on its disk during an outage of the service."""

import json
import shutil
import sqlite3
from contextlib import closing

import pytest

from rackwatch.collectors.boot import Boot, this_boot
from rackwatch.collectors.setup import Setup
from rackwatch.core.records import Event, Gpu
from rackwatch.core.settings.site import Site
from tests.released.frozen import START_MS, V1
from tests.support import nvml_stub
from tests.support.agents import Collecting, Receiver, xid_line
from tests.support.serving import eventually

BOOT = Boot("00000000-0000-4000-8000-000000000001", START_MS - 600_000, announced=True)
GPUS = tuple(
    Gpu(i, nvml_stub.pci(i), nvml_stub.uuid(100 + i), f"165000000010{i}", "Stub GPU")
    for i in range(4)
)


@pytest.fixture
def saved(tmp_path):
    """A copy, where `Collecting` looks for it."""
    return shutil.copytree(V1 / "agent", tmp_path / "agent")


def spooled(saved):
    """Read without Rackwatch's help."""
    with closing(sqlite3.connect(saved / "n1/spool.sqlite")) as spool:
        return [frame for (frame,) in spool.execute("SELECT frame FROM frames ORDER BY id")]


def of_a_later_boot(inventories):
    return [each for each in inventories if each.boot_id not in ("", BOOT.id)]


def test_the_spool_is_added_to_and_then_sent_in_full(saved, tmp_path):
    old, log = spooled(saved), saved / "kmsg"
    assert len(old) == 19
    with log.open("a") as file:
        file.write(xid_line(1, 79, nvml_stub.pci(3), uptime_s=6))
    cursor = saved / "n1/kmsg.json"
    with Receiver() as receiver:
        agent = Collecting(tmp_path, receiver.url, "--kmsg", log)
        receiver.go_down()
        with agent:
            # The cursor passes a line once its event is in the spool.
            eventually(lambda: json.loads(cursor.read_text())["position"] == log.stat().st_size)
            assert agent.stop() == 0
        receiver.come_back()
        with agent:
            eventually(lambda: all(frame in b"".join(receiver.bodies) for frame in old))
            [inventory, *_] = eventually(lambda: of_a_later_boot(receiver.inventories()))
            assert agent.stop() == 0
    assert [b"".join(receiver.bodies).count(frame) for frame in old] == [1] * len(old)
    assert receiver.values("n1/gpu2", "temperature_c") == [62] * 7
    # The old line of the kernel log is not read again, and the saved slots name the new one's GPU.
    xids = [(e.device, e.code) for e in receiver.items(Event) if e.code.startswith("xid.")]
    assert xids == [("n1/gpu1", "xid.48"), ("n1/gpu3", "xid.79")]
    assert inventory.gpus == GPUS
    assert "cannot be read" not in agent.output


def test_a_boot_that_was_announced_keeps_its_time(saved, tmp_path):
    proc = tmp_path / "proc"
    (proc / "sys/kernel/random").mkdir(parents=True)
    (proc / "sys/kernel/random/boot_id").write_text(BOOT.id)
    (proc / "stat").write_text("cpu 0\nbtime 5\n")
    assert this_boot(Setup(Site(), "n1", state_dir=saved / "n1", proc=proc)) == BOOT
