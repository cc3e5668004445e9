"""An agent that follows its surroundings: its standby, its library and its racks."""

import json
import signal

from rackwatch.collectors.gpu_slots import GpuSlots
from rackwatch.collectors.handover import driver_to_ourselves
from rackwatch.collectors.kafka_sink import LogKeys
from rackwatch.core.records import Event, Gpu
from rackwatch.core.settings.site import Site
from tests.support import nvml_stub
from tests.support.agents import Collecting, Receiver, xid_line
from tests.support.serving import eventually


def test_the_standby_covers_for_the_agent_and_nothing_is_told_twice(gpus, tmp_path):
    def log_xid(sequence, code, slot):
        with log.open("a") as file:
            file.write(xid_line(sequence, code, nvml_stub.pci(slot), uptime_s=5 + sequence))
        eventually(lambda: receiver.events(f"xid.{code}"))

    def nvml_comes_to(up):
        eventually(lambda: receiver.values("n1/nvml", "up")[-1:] == [up])

    (log := tmp_path / "kmsg").touch()
    site = {"agent": {"interval_s": 0.1, "nvml": {"lost_after_s": 0.3}}}
    with Receiver() as receiver:
        sources = tmp_path, receiver.url, "--kmsg", log, "--source", "nvml"
        agent = Collecting(*sources, "--require-nvml", site=site)
        standby = Collecting(*sources, "--standby", site=site)
        with agent:
            nvml_comes_to(1)
            with standby:
                log_xid(0, 48, slot=1)
                assert agent.stop() == 0
                calls = gpus.field_calls
                log_xid(1, 79, slot=3)
                nvml_comes_to(0)
                assert gpus.field_calls == calls
                with driver_to_ourselves(tmp_path / "agent/n1", wait_s=1) as is_free:
                    assert is_free
                with agent:
                    nvml_comes_to(1)
                    log_xid(2, 63, slot=2)
                    agent.stop(signal.SIGKILL)
                log_xid(3, 31, slot=0)
                assert standby.stop() == 0
    # A kill may repeat what was last sent, but under the same time.
    events = dict.fromkeys((e.device, e.code, e.time_ms) for e in receiver.items(Event))
    assert [event[:2] for event in events] == [
        *(("n1", "node.boot"), ("n1/gpu1", "xid.48"), ("n1/gpu3", "xid.79")),
        *(("n1/gpu2", "xid.63"), ("n1/gpu0", "xid.31")),
    ]
    assert len(receiver.events("node.boot")) == len(receiver.events("xid.48")) == 1


def test_a_container_that_was_given_no_library_exits_and_calls_no_gpu_lost(tmp_path):
    (directory := tmp_path / "agent/n1").mkdir(parents=True)
    GpuSlots(directory).learn([Gpu(0, nvml_stub.pci(0), nvml_stub.uuid(0))])
    (tmp_path / "libnvidia-ml.so.1").write_text("This hides any real one.")
    variables = {"RACKWATCH_REQUIRE_NVML": "true", "LD_LIBRARY_PATH": str(tmp_path)}
    with (
        Receiver() as receiver,
        Collecting(tmp_path, receiver.url, "--source=nvml", **variables) as agent,
    ):
        assert agent.process.wait(60) == 3
    assert "lacks NVIDIA's runtime" in agent.output and not receiver.bodies


def test_keys_follow_the_racks_of_a_sound_site_file_once_it_stands_still(tmp_path, caplog):
    def keys_after(text):
        (tmp_path / "new").write_text(text)
        (tmp_path / "new").replace(file)
        return [(keys.refresh(), keys.key_of("n1"))[1] for _ in range(3)]

    (file := tmp_path / "site.yaml").touch()
    keys = LogKeys(Site(), file)
    assert keys_after(json.dumps({"racks": [{"name": "r1", "nodes": "n1"}]})) == ["n1", "r1", "r1"]
    assert keys_after("racks: [") == ["r1"] * 3
    assert caplog.text.count("keeping the old racks") == 1
