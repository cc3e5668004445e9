"""Resets of stand-in GPUs by a stand-in nvidia-smi, with and without a running agent."""

import os
import subprocess
import tempfile
from dataclasses import replace
from pathlib import Path

import pynvml as nv
import pytest

from rackwatch.collectors import handover
from rackwatch.collectors.handover import Lease, Yielding, driver_to_ourselves
from rackwatch.collectors.nvml.journal import JOURNAL_FILE, add_attempts, read_attempts
from rackwatch.collectors.nvml.resets import Resets
from rackwatch.collectors.sources import dcgmi
from rackwatch.collectors.state import as_owner, try_lock
from rackwatch.collectors.upkeep import reset as resetting
from rackwatch.collectors.upkeep.holders import resets_together, spans_nodes
from rackwatch.collectors.upkeep.reset import reset
from rackwatch.collectors.upkeep.survey import Seen
from rackwatch.core.errors import InputError
from rackwatch.core.records import Event, Gpu
from tests.support import nvml_stub
from tests.support.agents import Collecting, Receiver
from tests.support.nvml_stub import uuid
from tests.support.serving import RACKWATCH, environment, eventually


@pytest.fixture
def attempt(gpus, node):
    def run(*devices, force=False):
        outcome = reset(node.setup(), node.directory, devices, force=force)
        assert not any(gpu.not_persistent for gpu in gpus.gpus)
        return outcome.status, outcome.sentence

    return run


def proved(node):
    attempts = read_attempts(node.directory / JOURNAL_FILE, "aa-11")
    return [pci for pci, time_ms in attempts.items() if time_ms]


def test_a_gpu_is_known_by_its_slot_even_if_it_cannot_be_opened(gpus, node, programs, attempt):
    programs.nvidia_smi()
    node.expect(4)
    gpus.fit([0, 2, 3])
    gpus.gpus[1].open_error = nv.NVML_ERROR_RESET_REQUIRED
    status, sentence = attempt("gpu2", "00000000:3A:00.0", uuid(102))
    assert (status, sentence.startswith("The reset of gpu2 on n1 is proved")) == (0, True)
    assert programs.calls == [
        f"nvidia-smi -i {uuid(102)} -pm 0",
        f"nvidia-smi -r -i {uuid(102)}",
        f"nvidia-smi -i {uuid(102)} -pm 1",
    ]
    assert proved(node) == [nvml_stub.pci(2)]
    with pytest.raises(InputError, match="'gpu9' is no GPU"):
        attempt("gpu9")


@pytest.mark.parametrize(
    ("script", "expected", "words"),
    [
        ({"before": "targets[0].not_persistent = 0"}, 1, "held open by nv-hostengine (pid 77)"),
        ({"before": "print('Not Supported'); sys.exit(3)"}, 69, "Not Supported"),
        ({"before": "time.sleep(60)"}, 1, "did not end in time"),
        ({"after": "gpu.remap_pending = 1"}, 1, "gpu1: a bad memory row awaits"),
        ({"after": "gpu.card = 7; gpu.not_persistent = 0"}, 1, "not the same card"),
        ({"after": "gpu.fabric_state = 2"}, 1, "has not joined"),
    ],
)
def test_a_reset_that_is_not_proved_says_why_and_restores_persistence(
    node, programs, attempt, monkeypatch, script, expected, words
):
    monkeypatch.setattr(resetting, "_SETTLE_S", 0)
    if "sleep" in script.get("before", ""):
        monkeypatch.setattr(resetting, "_RESET_S", 0.1)
    node.process(77, "nv-hostengine", "/dev/null", "/dev/nvidia1")
    node.process(78, "sshd", "/dev/null")
    programs.nvidia_smi(**script)
    status, sentence = attempt("gpu1")
    assert (status, words in sentence, proved(node)) == (expected, True, []), sentence


def test_nothing_is_done_while_something_is_in_the_way(gpus, node, programs, attempt, monkeypatch):
    assert attempt() == (69, "The reset of GPUs on n1 cannot be made: nvidia-smi is not installed.")
    programs.nvidia_smi()
    node.expect(4)
    with try_lock(node.directory / "reset.lock"):
        assert attempt()[0] == 75
    node.process(9, "train")
    gpus.gpus[3].pid, gpus.family = 9, nvml_stub.VOLTA
    status, sentence = attempt("gpu0")
    assert (status, "gpu3 is in use by train (pid 9)" in sentence) == (75, True)
    gpus.family, gpus.gpus[2].cluster = nvml_stub.BLACKWELL, 1
    assert attempt("gpu0")[0] == 69
    monkeypatch.setattr(resetting, "_LET_GO_S", -1)
    lease = Lease(node.directory)
    assert lease.renew()
    assert "has not let go" in attempt("gpu0", force=True)[1]
    assert programs.calls == []
    lease.give_up()
    assert attempt("gpu0", force=True)[0] == 0


def test_the_platform_decides_on_peers_and_on_other_nodes(node):
    def cards(model="", **values):
        return [Seen(Gpu(0, model=model), 0, {"nvlink_links_up": 12} | values)]

    ampere = cards(architecture=7)
    assert not resets_together(node.setup(), ampere)
    assert not resets_together(node.setup(), cards(architecture=5, nvlink_links_up=0))
    (switch := node.sysfs / "bus/pci/devices/0000:c1:00.0").mkdir(parents=True)
    (switch / "vendor").write_text("0x10de\n")
    (switch / "class").write_text("0x068000\n")
    assert resets_together(node.setup(), ampere)
    assert not resets_together(node.setup(), cards(architecture=9))
    node.process(5, "nv-fabricmanage")
    assert not resets_together(node.setup(), ampere)
    assert spans_nodes(cards("NVIDIA GB200"))
    assert not spans_nodes(cards("NVIDIA H100 80GB HBM3", architecture=9, in_cluster=True))
    assert not spans_nodes(cards("NVIDIA B200", architecture=10, in_cluster=False))


def test_the_agent_stands_aside_and_tells_of_each_reset_once(gpus, node, programs, tmp_path):
    site = {"agent": {"interval_s": 0.1, "nvml": {"slow_interval_s": 0.01}}}
    command = [*RACKWATCH, "repair", "reset", "gpu1", "--node", "n1"]
    command += ["--data-dir", node.directory.parent]

    def read_a_while():
        before = gpus.field_calls
        eventually(lambda: gpus.field_calls > before + 48)

    def resets(count):
        eventually(lambda: len(receiver.events("gpu.reset")) >= count)
        return [event.device for event in receiver.events("gpu.reset")]

    def reset_here(device):
        setup = replace(node.setup(), proc=Path("/proc"))  # The agent's boot is the real one.
        return reset(setup, node.directory, [device], force=False).status

    with Receiver() as receiver:
        agent = Collecting(tmp_path, receiver.url, "--source", "nvml", site=site)
        with agent:
            read_a_while()
            # Killed with persistence mode off, so that the counters fall though it is not proved.
            programs.nvidia_smi(
                before="targets[0].zeroed = 1; os.kill(os.getppid(), 9); sys.exit()"
            )
            assert subprocess.run(command, env=environment(), timeout=60).returncode == -9
            read_a_while()
            programs.nvidia_smi(after="gpu.zeroed = 1")
            assert reset_here("gpu2") == 0
            assert not gpus.gpus[1].not_persistent
            assert resets(1) == ["n1/gpu2"]
            read_a_while()
            gpus.gpus[3].zeroed = 1  # By hand, under the running agent.
            assert resets(2) == ["n1/gpu2", "n1/gpu3"]
            assert agent.stop() == 0
        gpus.gpus[0].zeroed = 1  # By hand, with the agent stopped.
        assert reset_here("gpu1") == 0  # No counter can show this one.
        with agent:
            resets(4)
            read_a_while()
            assert agent.stop() == 0
        assert sorted(resets(4)) == [f"n1/gpu{index}" for index in range(4)]
        codes = {event.code for event in receiver.items(Event)}
        assert codes == {"node.boot", "gpu.reset"}
    assert not (node.directory / JOURNAL_FILE).exists()


def test_a_journal_keeps_an_untold_reset_for_one_boot(tmp_path):
    path = tmp_path / JOURNAL_FILE
    add_attempts(path, "one", {"a": 5, "b": None})
    add_attempts(path, "one", {"a": None})
    assert [reset[:2] for reset in Resets(None, "one").take(read_attempts(path, "one"))] == [
        ("a", 5)
    ]
    assert read_attempts(path, "two") == {}


def test_dcgmi_lets_go_too(node, programs):
    node.expect(1)
    programs.add("dcgmi", "print('GPU 0 40', flush=True); time.sleep(60)")
    setup = node.setup(agent={"dcgmi": {"fields": [150]}})
    [polled] = dcgmi.make(replace(setup, state_dir=node.directory))
    assert polled.source.read(0)
    child = polled.source._source._process.child
    with try_lock(node.directory / "handover.lock"):
        assert polled.source.read(0) == []
        assert child.poll() is not None
    assert polled.source.read(0)
    polled.source.close()


def test_neither_a_frozen_reset_nor_a_broken_disk_blinds_the_agent(tmp_path, monkeypatch):
    class Source:
        def read(self, now_ms):
            return ["a reading"]

        def close(self):
            pass

    assert Yielding(Source(), tmp_path / "gone").read(0)
    source = Yielding(Source(), tmp_path)
    with driver_to_ourselves(tmp_path, 0):
        assert not source.read(0)
        monkeypatch.setattr(handover, "_LONGEST_S", 0)
        assert source.read(0)


def test_root_leaves_only_what_the_agent_s_user_can_open(gpus, node, programs):
    programs.nvidia_smi()
    with tempfile.TemporaryDirectory() as name:  # Pytest's own are closed to other users.
        owner = 10001 if os.geteuid() == 0 else os.geteuid()
        os.chown(name, owner, -1)
        assert reset(node.setup(), Path(name, "n1"), [], force=False).status == 0
        assert {path.stat().st_uid for path in Path(name).rglob("*")} == {owner}
        with as_owner(Path(name)):
            assert os.geteuid() == owner
    assert os.geteuid() == os.getuid()
