"""A real `serve` over a real Slurm and a real kube-apiserver, which both list n1, n2 and n3."""

import json
import signal
from contextlib import contextmanager

from rackwatch.core.records import Event
from rackwatch.core.times import now_ms
from tests.control.adapters.making import scheduler
from tests.support.serving import Serving, eventually

RELEASE = {"verb": "release", "target": "n2", "why": "the tray was replaced"}


@contextmanager
def frozen(process):
    process.send_signal(signal.SIGSTOP)
    try:
        yield
    finally:
        process.send_signal(signal.SIGCONT)


def test_each_rack_is_drained_by_its_own_through_an_outage_and_a_move(slurm, kubernetes, tmp_path):
    def write_site(first_rack_s):
        site = {
            "racks": [
                {"name": "r1", "nodes": "n1", "scheduler": first_rack_s},
                {"name": "r2", "nodes": "n2", "scheduler": "k8s"},
                {"name": "r3", "nodes": "n3", "scheduler": "hpc"},
            ],
            "schedulers": {"hpc": slurm.settings(timeout_s=1), "k8s": kubernetes.settings()},
            "actions": {"mode": "auto", "read_scheduler_s": 0.2, "budgets": {"floor_nodes": 3}},
        }
        (tmp_path / "site.yaml").write_text(json.dumps(site))

    def holds():
        return {each["target"]: each for each in service.get("drains", open=True)["items"]}

    def states():
        return {target: each["state"] for target, each in holds().items()}

    def lose_gpu(*nodes):
        service.send(*(Event(now_ms(), f"{node}/gpu0", "xid.79") for node in nodes))

    def drained_in_slurm():
        nodes = scheduler(slurm.settings()).nodes()
        return sorted(name for name, node in nodes.items() if node.standing == "ours")

    write_site("hpc")
    with Serving(tmp_path, "--config", tmp_path / "site.yaml") as service:
        lose_gpu("n1")
        eventually(lambda: states() == {"n1": "held"})
        assert (drained_in_slurm(), list(kubernetes.cordoned())) == (["n1"], [])

        with frozen(slurm.processes["slurmctld"]):
            lose_gpu("n2")
            eventually(lambda: states() == {"n1": "held", "n2": "held"})
            assert list(kubernetes.cordoned()) == ["n2"]
            service.http.post("/api/v1/commands", json=RELEASE).raise_for_status()
            eventually(lambda: not kubernetes.cordoned())
            eventually(lambda: "cannot read the scheduler 'hpc'" in service.output)
            lose_gpu("n3")
            eventually(lambda: "scheduler hpc's state" in holds().get("n3", {}).get("detail", ""))
        eventually(lambda: states() == {"n1": "held", "n3": "held"})

        write_site("k8s")
        service.process.send_signal(signal.SIGHUP)
        eventually(lambda: list(kubernetes.cordoned()) == ["n1"])
        assert drained_in_slurm() == ["n1", "n3"]
