"""The agent in this process, with a site's own sources."""

import threading
from contextlib import contextmanager
from types import SimpleNamespace

import pytest

from rackwatch.collectors import sources
from rackwatch.collectors.agent import Agent
from rackwatch.collectors.gpu_slots import GpuSlots
from rackwatch.collectors.http_sink import HttpSink
from rackwatch.collectors.outbox import Outbox
from rackwatch.collectors.setup import Flags, Polled, Setup
from rackwatch.collectors.source import AbsentError
from rackwatch.collectors.spool import Spool
from rackwatch.core.errors import InputError, UnavailableError
from rackwatch.core.records import Event
from rackwatch.core.settings.site import Site
from tests.support.agents import Receiver
from tests.support.serving import eventually


def polled(name, read, **more):
    return Polled(name, SimpleNamespace(read=read, close=lambda: None), **more)


def raising(error):
    def read(_):
        raise error

    return read


@pytest.fixture
def running(tmp_path, monkeypatch):
    (info := tmp_path / "ours-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: ours\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[rackwatch.sources]\nours = our_sources:make\n")
    (tmp_path / "our_sources.py").touch()
    monkeypatch.syspath_prepend(tmp_path)

    @contextmanager
    def run(*ours, spool=tmp_path / "spool.sqlite"):
        monkeypatch.setattr("our_sources.make", lambda setup: ours, raising=False)
        setup = Setup(Site(agent={"interval_s": 0.1}), "n1", state_dir=tmp_path)
        agent, stop = Agent(setup, GpuSlots(tmp_path), ["ours"]), threading.Event()
        with Receiver() as receiver:
            box = Outbox(HttpSink(receiver.url, lambda: None, None), Spool(spool, 2**20, "n1"))
            thread = threading.Thread(target=agent.run, args=[box, stop])
            thread.start()
            try:
                yield receiver
            finally:
                stop.set()
                thread.join()

    return run


def test_each_source_fails_alone_and_a_blocked_one_is_called_once(running, caplog):
    release, calls = threading.Event(), []
    with running(
        polled("good", lambda _: []),
        polled("absent", raising(AbsentError("none here"))),
        polled("down", raising(UnavailableError("no route"))),
        polled("buggy", raising(KeyError("oops"))),
        polled("blocked", lambda _: (calls.append(1), release.wait(), [])[2], deadline_s=0.2),
    ) as receiver:
        eventually(lambda: len(receiver.values("n1/blocked", "up")) > 5)
        names = ("good", "absent", "down", "buggy", "blocked")
        up = [set(receiver.values(f"n1/{name}", "up")) for name in names]
        assert (up, calls) == ([{1}, set(), {0}, {0}, {0}], [1])
        assert receiver.values("n1/blocked", "duration_s")[-1] > 0.5
        release.set()
        eventually(lambda: receiver.values("n1/blocked", "up")[-1] == 1)
        [hung] = receiver.events("source.hung")
    assert (hung.device, hung.details) == ("n1", {"source": "blocked"})
    assert caplog.text.count("no route") == 1


def test_hardware_that_vanishes_is_not_quiet(running):
    source = polled("ports", lambda _: [])
    with running(source) as receiver:
        eventually(lambda: receiver.values("n1/ports", "up"))
        source.source.read = raising(AbsentError("no adapter"))
        eventually(lambda: 0 in receiver.values("n1/ports", "up"))


@pytest.mark.parametrize("disk_works", [True, False])
def test_a_cursor_moves_only_once_its_events_are_on_disk(running, tmp_path, disk_works):
    commits = []
    source = polled("log", lambda t: [Event(t, "n1", "x")], commit=lambda: commits.append(1))
    with running(source, spool=tmp_path / ("spool" if disk_works else "no/spool")) as receiver:
        eventually(lambda: len(receiver.events("x")) > 1)
    assert bool(commits) == disk_works


def test_the_boot_is_announced_once_with_no_kernel_log(running):
    announced = []
    for _ in range(2):
        with running() as receiver:
            assert eventually(receiver.inventories)[0].boot_id
            announced.append([event.device for event in receiver.events("node.boot")])
    assert announced == [["n1"], []]


def test_one_site_file_serves_nodes_and_pollers():
    redfish = [{"url": "http://127.0.0.1:1", "name": "cdu1"}]
    site = Site(agent={"pollers": "admin[1-2]", "redfish": redfish, "disabled": ["ethernet"]})
    own = ["nvml", "kmsg", "host", "infiniband"]
    assert list(sources.choose(Setup(site, "n1"))) == own
    assert list(sources.choose(Setup(site, "admin2"))) == [*own, "redfish"]
    assert list(sources.choose(Setup(site, "n1", Flags(kmsg="x")), ["redfish"])) == [
        "kmsg",
        "redfish",
    ]
    with pytest.raises(InputError, match="did you mean 'nvml'"):
        sources.choose(Setup(site, "n1"), ["nvlm"])
    with pytest.raises(InputError, match="does not set it up"):
        sources.choose(Setup(site, "n1"), ["modbus"])
