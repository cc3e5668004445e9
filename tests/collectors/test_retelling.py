"""What the agent says again after it has lost events, or after its clock has been set."""

import os
import re
import threading
from contextlib import closing, contextmanager

import pytest

from rackwatch.collectors.agent import Agent
from rackwatch.collectors.boot import Boot, by_the_clock
from rackwatch.collectors.gpu_slots import GpuSlots
from rackwatch.collectors.http_sink import HttpSink
from rackwatch.collectors.outbox import Outbox
from rackwatch.collectors.setup import Flags, Setup
from rackwatch.collectors.spool import Parcel, Spool, Worth
from rackwatch.core.frames import MAGIC
from rackwatch.core.settings.site import Site
from rackwatch.core.times import now_ms
from tests.collectors.test_node_sources import boot
from tests.support.agents import Receiver, xid_line
from tests.support.serving import eventually

HOUR_MS = 3_600_000


class Node:
    """A node that booted ten minutes ago, and logged an Xid 79 five seconds later."""

    def __init__(self, directory, receiver):
        self.receiver, self.spool = receiver, directory / "spool.sqlite"
        site, flags = Site(agent={"interval_s": 0.1}), Flags(kmsg=directory / "kmsg")
        self.setup = Setup(site, "n1", flags, state_dir=directory, proc=directory / "proc")
        self.boot_ms = now_ms() // 1000 * 1000 - 600_000
        boot(self.setup, time_ms=self.boot_ms)
        flags.kmsg.write_text(xid_line(0))

    @contextmanager
    def running(self):
        agent, stop = Agent(self.setup, GpuSlots(self.setup.state_dir)), threading.Event()
        box = Outbox(
            HttpSink(self.receiver.url, lambda: None, None), Spool(self.spool, 2**20, "n1")
        )
        thread = threading.Thread(target=agent.run, args=[box, stop])
        thread.start()
        try:
            yield box
        finally:
            stop.set()
            thread.join()

    def wait_for_cursor(self):
        cursor, size = self.spool.with_name("kmsg.json"), self.setup.flags.kmsg.stat().st_size
        eventually(lambda: cursor.exists() and f'"position":{size},' in cursor.read_text())

    def times(self, code):
        return [event.time_ms - self.boot_ms for event in self.receiver.events(code)]


@pytest.fixture
def node(tmp_path):
    with Receiver() as receiver:
        yield Node(tmp_path, receiver)


def overwrite(path, start, data):
    with path.open("r+b") as file:
        file.seek(start)
        file.write(data)


def spoil_the_frames(path):
    for magic in re.finditer(MAGIC, path.read_bytes()):
        overwrite(path, magic.start() + 30, b"spoilt")


DAMAGE = {
    "cut short": lambda path: os.truncate(path, 6000),
    "emptied": lambda path: os.truncate(path, 0),
    "removed": lambda path: path.unlink(),
    "version": lambda path: overwrite(path, 60, b"junk"),
    "last page": lambda path: overwrite(path, path.stat().st_size - 4096, b"\xff" * 4096),
    "frames": spoil_the_frames,
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_spool_is_reported_and_its_events_come_again_at_their_times(node, damage):
    node.receiver.go_down()
    with node.running():
        node.wait_for_cursor()
    DAMAGE[damage](node.spool)
    node.receiver.come_back()
    with node.running():
        assert eventually(lambda: node.times("xid.79")) == [5000]
        assert node.times("node.boot") == [0]
        assert node.receiver.inventories()
    assert len(node.times("spool.damaged")) == 1
    with closing(Spool(node.spool, 2**20, "n1")) as spool:
        assert not spool.has_lost_events


def test_damage_in_mid_run_and_a_spool_too_full_for_events_are_losses(tmp_path):
    def fill(count):
        for _ in range(count):
            spool.add([Parcel(spool.next_id(), Worth.EVENTS, 0, "n1", bytes(10_000))])

    with closing(spool := Spool(tmp_path / "spool.sqlite", 2**20, "n1")):
        fill(60)
        assert not spool.has_lost_events
        overwrite(tmp_path / "spool.sqlite", 4096, b"\xff" * 2**19)
        [report] = spool.peek(2**20)
        assert report.frame.startswith(MAGIC) and spool.has_lost_events and spool.on_disk
        spool.forget_loss()
        fill(100)
    with closing(Spool(tmp_path / "spool.sqlite", 2**20, "n1")) as restarted:
        assert restarted.has_lost_events


def test_a_line_that_is_read_again_keeps_its_time_though_the_log_s_clock_has_drifted(node):
    with node.running():
        node.wait_for_cursor()
        with node.setup.flags.kmsg.open("a") as log:
            log.write(xid_line(1, 48, uptime_s=300))  # Five minutes slow.
        node.wait_for_cursor()
        [first_ms] = eventually(lambda: node.times("xid.48"))
    node.spool.unlink()
    with node.running():
        eventually(lambda: len(node.times("xid.48")) == 2)
    assert first_ms >= 600_000
    assert (node.times("xid.79"), node.times("xid.48")) == ([5000] * 2, [first_ms] * 2)


@pytest.mark.parametrize("name", ["boot", "kmsg", "gpus", "receipt"])
def test_a_damaged_state_file_stops_nothing(node, name):
    node.spool.with_name(f"{name}.json").write_bytes(b"\xff\x00{")
    with node.running():
        assert eventually(lambda: node.times("xid.79")) == [5000]


def test_a_clock_that_is_set_forward_takes_the_boot_and_the_faults_that_it_overtakes(node):
    boot(node.setup, time_ms=node.boot_ms - HOUR_MS)
    with node.running():
        eventually(lambda: node.times("xid.79"))
    boot(node.setup, time_ms=node.boot_ms)
    with node.running():
        eventually(lambda: node.times("xid.79")[-1] == 5000)
    assert node.times("node.boot") == [-HOUR_MS, 0]


@pytest.mark.parametrize(
    ("uptime_ms", "step_ms", "moves"),
    [
        (60_000, 2 * HOUR_MS, True),
        (60_000, -2 * HOUR_MS, True),
        (60_000, 3000, False),
        (5 * HOUR_MS, 24 * HOUR_MS, False),
        (5 * HOUR_MS, -HOUR_MS, False),
        (5 * HOUR_MS, -6 * HOUR_MS, True),
    ],
)
def test_when_a_boot_follows_the_clock(node, uptime_ms, step_ms, moves):
    known, set_ms = Boot("first", node.boot_ms, announced=True), node.boot_ms + step_ms
    boot(node.setup, time_ms=set_ms)
    dated = by_the_clock(node.setup, known, set_ms + uptime_ms)
    assert dated == (Boot("first", set_ms) if moves else known)
