"""A real `serve` in auto mode, on a real scheduler that people and other tools use too.

The tests of one scheduler share the service, so each has nodes of its own.
"""

import json
import time
from dataclasses import dataclass

import pytest

from rackwatch.core.records import Event
from rackwatch.core.times import now_ms
from tests.control.adapters.making import scheduler
from tests.services.kubernetes import KubernetesCluster
from tests.services.slurm import SlurmCluster, slurm_cluster
from tests.support.serving import Serving, eventually, power

NODES = 7
# It says that it has started, and passes once it is told to, or fails if the test is killed.
CHECK = """touch checking-$RACKWATCH_NODE
until [ -e pass ]; do [ $((i+=1)) -lt 3000 ] || exit 1; sleep .1; done"""


@dataclass
class SlurmUser:
    """Someone else with `scontrol`."""

    cluster: SlurmCluster

    def hold(self, node):
        self.cluster.update(node, "State=DRAIN", "Reason=firmware")

    def resume(self, node):
        self.cluster.update(node, "State=RESUME")

    def reboot_and_lift(self, node):
        self.cluster.run("scontrol", "reboot", "ASAP", node)
        self.cluster.finish_reboot(node)


@dataclass
class KubernetesUser:
    """Someone else with `kubectl`."""

    cluster: KubernetesCluster

    def hold(self, node):
        self.cluster.cordon(node)

    def resume(self, node):
        self.cluster.cordon(node, on=False)

    def reboot_and_lift(self, node):
        """As the GPU Operator does, when the driver starts."""
        self.cluster.report(node, "second boot")
        self.resume(node)


class Service(Serving):
    def __init__(self, directory, settings):
        site = {
            "racks": [{"name": "r01", "nodes": f"n[1-{NODES}]"}],
            "rules": {"node.silent": {"for_s": 3600}},
            "nodes": [{"name": "n[6-7]", "rules": {"node.silent": {"for_s": 2}}}],
            "scheduler": settings,
            "actions": {
                "mode": "auto",
                "read_scheduler_s": 0.2,
                "budgets": {"floor_nodes": NODES, "per_domain": NODES},
                "release": {"check": ["sh", "-c", CHECK]},
            },
        }
        (directory / "site.yaml").write_text(json.dumps(site))
        super().__init__(directory, "--config", directory / "site.yaml")
        self.directory, self._scheduler = directory, scheduler(settings)

    def standing(self, node):
        """By the scheduler itself, and not by what the service believes."""
        return self._scheduler.nodes()[node].standing

    def holds(self, node):
        return [each["state"] for each in self.get("drains", target=node)["items"]]

    def lose_gpu(self, node):
        self.send(Event(now_ms(), f"{node}/gpu0", "xid.79"))

    def await_drain(self, node):
        eventually(lambda: self.standing(node) == "ours" and "held" in self.holds(node))

    def await_end_of_hold(self, node):
        eventually(lambda: set(self.holds(node)) <= {"ended"})

    def await_unfit(self, node):
        eventually(lambda: f'"{node}"' in json.dumps(self.get("capacity")))

    def silent(self):
        incidents = self.get("incidents", kind="node.silent")["items"]
        return {name for each in incidents for name in (each["target"], *each["members"])}


@pytest.fixture(scope="module", params=["slurm", "kubernetes"])
def other(request, tmp_path_factory):
    if request.param == "slurm":
        with slurm_cluster(gpu_nodes=NODES) as cluster:
            yield SlurmUser(cluster)
        return
    with KubernetesCluster(tmp_path_factory.mktemp("kubernetes")) as cluster:
        for number in range(1, NODES + 1):
            cluster.add_node(f"n{number}")
            cluster.report(f"n{number}", "first boot")
        yield KubernetesUser(cluster)
        cluster.http.close()


@pytest.fixture(scope="module")
def service(other, tmp_path_factory):
    with Service(tmp_path_factory.mktemp("serve"), other.cluster.settings()) as serving:
        yield serving


@pytest.fixture(scope="module", autouse=True)
def _n6_is_held_and_falls_silent_with_n7(service, other):
    """It comes first, so that the other tests run while the silence is being noticed."""
    other.hold("n6")
    service.await_unfit("n6")
    for _ in range(5):  # A node is overdue only once its pace is known.
        service.send(power("n6", [300]), power("n7", [300]))
        time.sleep(1)


def test_a_faulty_node_is_drained_when_anothers_hold_on_it_goes(service, other):
    other.hold("n1")
    service.lose_gpu("n1")
    eventually(lambda: service.holds("n1"))
    assert service.standing("n1") == "theirs"
    other.resume("n1")
    service.await_drain("n1")


def test_a_clear_releases_a_node_only_once_its_check_has_passed(service):
    service.lose_gpu("n2")
    service.await_drain("n2")

    clear = {"verb": "clear", "target": "n2", "why": "the tray was replaced"}
    service.http.post("/api/v1/commands", json=clear).raise_for_status()

    eventually((service.directory / "checking-n2").exists)
    assert service.standing("n2") == "ours"
    (service.directory / "pass").touch()
    eventually(lambda: service.standing("n2") == "in_service")


def test_a_drain_that_a_reboot_lifts_is_taken_again_once(service, other):
    service.lose_gpu("n3")
    service.await_drain("n3")

    other.reboot_and_lift("n3")
    service.await_drain("n3")

    other.resume("n3")
    service.await_end_of_hold("n3")
    assert service.standing("n3") != "ours"


def test_a_persons_resume_with_no_boot_holds(service, other):
    service.lose_gpu("n4")
    service.await_drain("n4")

    other.resume("n4")
    service.await_end_of_hold("n4")
    service.send(Event(now_ms(), "n4/gpu0", "xid.119"))  # The dead GPU goes on to time out.

    # The rack's events are judged in order, so by this drain the one before has been judged too.
    service.lose_gpu("n5")
    service.await_drain("n5")
    assert set(service.holds("n4")) <= {"ended"}
    eventually(lambda: service.standing("n4") == "in_service")


def test_a_node_that_another_holds_may_be_silent_until_it_is_resumed(service, other):
    assert eventually(service.silent) == {"n7"}
    other.resume("n6")
    eventually(lambda: "n6" in service.silent())
