"""A real `serve` mends a node with no person, on a real Slurm and on a real kube-apiserver.

Slurm looks for late reboots twice a minute, so its nodes are sent down first, and the tests of
Kubernetes run while they are away.
"""

import json
import signal
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from rackwatch.control.adapters.protocols import Result
from rackwatch.core.records import Event
from rackwatch.core.times import now_ms
from tests.control.adapters.making import adapters, job_until, order, perform, script
from tests.services.kubelet import PODS, kubelet_of
from tests.services.slurm import slurm_cluster
from tests.support.serving import Serving, eventually

# A check's verdict waits for the detectors' next pulse.
QUICK_PULSES = """from rackwatch.pipeline.workers import detector; detector.PULSE_EVERY_S = 1
from rackwatch.cli.main import main; main()"""
# Each check leaves a line, and passes once it is told to, or fails if the test is killed.
ON_NODE = """cd "$(dirname "$0")"; [ "$1" = check ] || { echo Saved.; exit; }
echo $$ >>"checks-$SLURMD_NODENAME"
until [ -e pass ]; do [ $((i+=1)) -lt 3000 ] || exit 1; sleep .1; done"""
IN_JOBS = {"type": "kubernetes", "image": "agent", "program": "rackwatch"}


class Service(Serving):
    def __init__(self, directory, scheduler, run_on_node):
        actions = {"mode": "auto", "read_scheduler_s": 0.3, "run_on_node": run_on_node}
        site = {
            "racks": [{"name": "r01", "nodes": "n[1-3]"}],
            "rules": {"node.silent": {"for_s": 3600}},
            "scheduler": scheduler,
            "actions": actions | {"repair": {"mode": "auto"}},
        }
        (directory / "site.yaml").write_text(json.dumps(site))
        launcher = [sys.executable, "-c", QUICK_PULSES]
        super().__init__(directory, "--config", directory / "site.yaml", launcher=launcher)
        self.directory = directory

    def tell(self, device, code):
        self.send(Event(now_ms(), device, code))

    def crash(self):
        self.stop(signal.SIGKILL)
        self.start()

    def repairs(self, node):
        holds = self.get("drains", target=node)["items"]
        return [(s["step"], s["state"], s["guard"]) for h in holds for s in h["repair"]["steps"]]

    def checks(self, node):
        file = self.directory / f"checks-{node}"
        return len(file.read_text().split()) if file.exists() else 0


@pytest.fixture(scope="module")
def slurm():
    with slurm_cluster(ResumeTimeout=4, ReturnToService=2) as cluster:
        yield cluster


@pytest.fixture(scope="module", autouse=True)
def on_slurm(slurm, tmp_path_factory):
    """n1 and n2 lose a GPU under a job, and go down for their reboot. Yields with no `serve`."""
    directory, nodes = tmp_path_factory.mktemp("serve"), ("n1", "n2")
    access = {"type": "srun", "program": script(directory / "rackwatch", ON_NODE)}
    running = [slurm.queue(node, job_until(directory / "done")) for node in nodes]
    with Service(directory, slurm.settings(), access) as service:
        eventually(lambda: all("up" in slurm.output(job) for job in running))
        service.queued = {node: slurm.queue(node, "true") for node in nodes}
        for node in nodes:
            service.tell(f"{node}/gpu0", "xid.79")
        eventually(
            lambda: all(service.repairs(n) == [("reboot", "waiting", "jobs")] for n in nodes)
        )
        assert [(slurm.states()[n], slurm.reboots(n)) for n in nodes] == [("draining", 0)] * 2

        (directory / "done").touch()
        eventually(lambda: all(map(slurm.reboots, nodes)))
        assert set(map(slurm.job_state, running)) == {"COMPLETED"}
        slurm.kill("n2")
        slurm.finish_reboot("n1")
        eventually(lambda: slurm.flags("n1") == {"IDLE", "DRAIN"})
        service.stop(signal.SIGKILL)
        yield service
        (directory / "pass").touch()


@pytest.fixture(scope="module")
def _kubelet(_kubernetes):
    _kubernetes.install("repair-rbac.yaml")
    eventually(lambda: _kubernetes.allows("create", "jobs", group="batch", namespace="rackwatch"))
    with kubelet_of(_kubernetes) as kubelet:
        yield kubelet


@pytest.fixture
def kubelet(_kubelet, kubernetes):
    _kubelet.serve("n1")
    yield _kubelet
    _kubelet.reset()


@pytest.fixture
def begin(kubernetes):
    """Starts a task on another thread, and gives its future."""
    stop = threading.Event()

    def begin(name, **access):
        site = adapters(scheduler=kubernetes.settings(), run_on_node=IN_JOBS | access)
        return pool.submit(perform, site, name, stop=stop)

    with ThreadPoolExecutor() as pool:
        begin.stop = stop
        yield begin
        stop.set()


def command(pod):
    return " ".join(pod["spec"]["containers"][0]["command"])


def test_on_kubernetes_a_node_returns_after_one_reboot_despite_two_crashes(
    kubernetes, kubelet, tmp_path
):
    kubernetes.add_pod("training", "n1")
    with Service(tmp_path, kubernetes.settings(), IN_JOBS) as service:
        service.tell("n1/gpu0", "xid.79")
        eventually(lambda: service.repairs("n1") == [("reboot", "waiting", "jobs")])
        assert (kubernetes.cordoned(), kubelet.jobs()) == ({"n1"}, [])
        kubernetes.remove_pods()
        kubelet.finish(kubelet.start("evidence"), 0, "Saved.\n")
        assert command(kubelet.start("reboot")) == "rackwatch repair reboot --boot-id first-boot"

        service.crash()
        kubernetes.report("n1", "second-boot")
        assert (service.repairs("n1"), kubelet.jobs("check")) == ([("reboot", "running", None)], [])
        service.tell("n1", "node.boot")
        kubelet.start("check")

        service.crash()
        check = kubelet.start("check")
        assert (kubernetes.cordoned(), len(kubelet.jobs("check"))) == ({"n1"}, 1)
        kubelet.finish(check, 0, "n1 passed.\n")

        eventually(lambda: not kubernetes.cordoned())
        assert len(kubelet.jobs("reboot")) == 1


def test_the_repair_role_reaches_no_other_namespace_and_no_secret(kubernetes, kubelet):
    assert not kubernetes.allows("create", "jobs", group="batch", namespace="default")
    assert not kubernetes.allows("get", "secrets", namespace="rackwatch")


def test_a_check_is_an_unprivileged_job_on_its_node_whose_log_is_its_output(kubelet, begin):
    result = begin("check", program="/$(HOME)/rackwatch", config_map="site", level=1)
    pod, [job] = kubelet.start("check"), kubelet.jobs()
    kubelet.finish(pod, 1, "gpu3: failed\nn1 failed its check.\n")

    assert result.result() == Result(
        "failed", "n1 failed its check.", "gpu3: failed\nn1 failed its check.\n"
    )
    words = "/$$(HOME)/rackwatch check --node n1 --level 1 --config /etc/rackwatch/site.yaml"
    assert (command(pod), pod["spec"]["nodeName"]) == (words, "n1")
    assert (job["spec"]["backoffLimit"], job["spec"]["activeDeadlineSeconds"]) == (0, 60)
    assert "privileged" not in pod["spec"]["containers"][0]["securityContext"]


def test_our_own_pod_is_no_job_and_is_never_evicted(kubernetes, kubelet):
    limits = {"limits": {"nvidia.com/gpu": 1}}  # As a cluster's policy might add.
    spec = {"nodeName": "n1", "containers": [{"name": "c", "image": "none", "resources": limits}]}
    about = {"name": "ours", "labels": {"rackwatch/task": "check"}}
    kubelet.say(kubernetes.ask("POST", PODS, {"metadata": about, "spec": spec}), "Running")
    site = adapters(scheduler=kubernetes.settings(evict=True), run_on_node=IN_JOBS)
    adapter = site.schedulers["default"]
    state = adapter.drain(order("n1", ends_jobs=True))["n1"]
    assert (state.busy, state.has_other_work, adapter.jobs()) == (False, False, {})
    assert "deletionTimestamp" not in kubernetes.ask("GET", f"{PODS}/ours")["metadata"]


@pytest.mark.parametrize(
    ("status", "said"),
    [
        ({"phase": "Failed", "reason": "UnexpectedAdmissionError"}, "UnexpectedAdmissionError"),
        ({"phase": "Pending", "state": {"waiting": {"reason": "ErrImagePull"}}}, "ErrImagePull"),
        (
            {"phase": "Failed", "state": {"terminated": {"exitCode": 128, "reason": "StartError"}}},
            "StartError",
        ),
    ],
)
def test_a_pod_that_never_starts_has_not_run_and_never_will(kubelet, begin, status, said):
    result = begin("reboot", start_timeout_s=2 if status["phase"] == "Pending" else 60)
    kubelet.say(kubelet.admit("reboot"), **status)
    assert (result.result().ending, kubelet.jobs()) == ("not_run", [])
    assert said in result.result().detail


def test_a_reboot_that_the_kubelet_had_no_time_to_report_is_not_tried_again(
    kubernetes, kubelet, begin
):
    result = begin("reboot")
    pod = kubelet.admit("reboot")
    assert "runtimeClassName" not in pod["spec"]
    kubernetes.report("n1", "second-boot")
    kubelet.say(pod, "Failed", reason="NodeShutdown")
    assert result.result().ending == "unknown"


def test_with_no_log_the_pod_s_own_message_is_the_outcome(kubelet, begin):
    result = begin("reset")
    kubelet.finish(kubelet.start("reset"), 69, message="nvidia-smi is not installed")
    assert (result.result().ending, result.result().detail) == (
        "no_way",
        "nvidia-smi is not installed",
    )


def test_a_check_that_is_called_off_has_its_job_deleted(kubelet, begin):
    result = begin("check")
    kubelet.start("check")
    begin.stop.set()
    assert (result.result().ending, kubelet.jobs()) == ("unknown", [])


def test_without_the_right_to_make_jobs_nothing_has_run(kubelet, begin):
    result = begin("check", namespace="default").result()
    assert result.ending == "not_run" and "403" in result.detail


def test_on_slurm_no_job_starts_before_the_check_has_passed_despite_two_crashes(slurm, on_slurm):
    """n2 outlasts `ResumeTimeout`, and comes back while `serve` is still not there to see it."""
    service, nodes = on_slurm, ("n1", "n2")

    def queued():
        return set(map(slurm.job_state, service.queued.values()))

    slurm.wait_until(lambda: "reboot timed out" in slurm.reason("n2"))
    slurm.boot("n2")
    slurm.wait_until(lambda: "IDLE" in slurm.flags("n2"))
    service.start()
    assert [service.repairs(node) for node in nodes] == [[("reboot", "running", None)]] * 2
    for node in nodes:
        assert service.checks(node) == 0
        service.tell(node, "node.boot")
    eventually(lambda: all(service.checks(node) == 1 for node in nodes))

    service.crash()
    eventually(lambda: all(service.checks(node) == 2 for node in nodes))
    assert queued() == {"PENDING"}
    (service.directory / "pass").touch()

    eventually(lambda: queued() == {"COMPLETED"})
    assert [slurm.reboots(node) for node in nodes] == [1, 1]
