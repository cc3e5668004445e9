"""Listings of jobs, from a real slurmctld and a real kube-apiserver."""

import json

import pytest

from rackwatch.control.adapters.schedulers.slurm_jobs import parse_jobs
from rackwatch.core.jobs import EVERY_GPU, SOME_GPUS
from rackwatch.core.records import Event, Inventory
from rackwatch.core.times import now_ms
from tests.control.adapters.making import scheduler
from tests.services.kubernetes import PODS
from tests.support.serving import Serving, eventually

ALL, SOME = (EVERY_GPU,), (SOME_GPUS,)


def listed(adapter, *fields):
    adapter.nodes()
    return {
        node: sorted(tuple(getattr(each, field) for field in fields) for each in own)
        for node, own in adapter.jobs().items()
    }


def serving(directory, settings, **site):
    site |= {"scheduler": settings | {"list_jobs_s": 0.2}, "actions": {"read_scheduler_s": 0.5}}
    (directory / "site.yaml").write_text(json.dumps(site))
    return Serving(directory, "--config", directory / "site.yaml")


def test_slurm_lists_gpus_arrays_and_ends_and_a_requeue_is_a_new_run(slurm):
    def submit(*options):
        return slurm.run("sbatch", "--parsable", f"--chdir={slurm.directory}", *options)

    adapter = scheduler(slurm.settings())
    assert listed(adapter) == {}
    array = submit("-w", "c1", "--array=7", "--wrap", "exit 3")
    name = "--job-name=x JobState=FAILED NodeList=n3"
    wide = submit("-w", "n[1-2]", "--gres=gpu:1", name, "--wrap", "sleep 300")
    plain = submit("-w", "n3", "--wrap", "sleep 300")
    submit("--hold", "--wrap", "true")
    training = [(f"slurm:{wide}", (0,), "running", ())]
    expected = {
        "n1": training,
        "n2": training,
        "n3": [(f"slurm:{plain}", SOME, "running", ())],
        "c1": [(f"slurm:{array}", SOME, "failed", (f"slurm:{array}_7",))],
    }
    eventually(lambda: listed(adapter, "job", "gpus", "state", "aliases") == expected)
    [first] = adapter.jobs()["n3"]
    assert (first.user, first.end_ms) == ("root", None)
    assert 0 <= now_ms() - first.start_ms < 600_000

    slurm.run("scontrol", "requeue", plain)
    slurm.run("scancel", wide)
    eventually(lambda: listed(adapter, "state").get("n1") == [("cancelled",)])
    assert "n3" not in adapter.jobs()


def record(ids="JobId=7", state="RUNNING", nodes="n1", shares=(), more=""):
    lines = [
        f"{ids} JobName=train",
        "UserId=ada(1001) GroupId=ml(100) MCS_label=N/A",
        f"JobState={state} Reason=None {more}Dependency=(null)",
        "StartTime=1772000000 EndTime=1772000600 Deadline=N/A",
        "ReqNodeList=(null) ExcNodeList=n9",
        f"NodeList={nodes}",
        *(f"  Nodes={names} CPU_IDs=0-3,8 Mem=1024 GRES={gres}" for names, gres in shares),
        "Command=/home/ada/run NodeList=n8",
    ]
    return "\n   ".join(lines) + "\n\n"


@pytest.mark.parametrize(
    ("gres", "gpus"),
    [
        ("gpu:h100:3(IDX:0-1,5)", (0, 1, 5)),
        ("gpu(IDX:2)", (2,)),
        ("nic:1(IDX:4),gpu:a:1(IDX:0),gpu:b:1(IDX:3)", (0, 3)),
        ("gpu(CNT:8)", ALL),
        ("gpu:8(IDX:N/A)", ALL),
        ("gpu:1g.10gb:1(IDX:13)", SOME),
        ("shard:2(0/8,2/8)", SOME),
        ("", SOME),
    ],
)
def test_slurms_gpus(gres, gpus):
    assert parse_jobs(record(shares=[("n1", gres)]), {"n1"})["n1"][0].gpus == gpus


def test_without_gres_a_job_has_the_whole_node_unless_it_is_suspended():
    assert parse_jobs(record(), ())["n1"][0].gpus == ALL
    assert parse_jobs(record(state="SUSPENDED"), ())["n1"][0].gpus == SOME


def test_a_heterogeneous_job_is_one_job():
    first = record("JobId=7 HetJobId=7 HetJobOffset=0")
    found = parse_jobs(first + record("JobId=8 HetJobId=7 HetJobOffset=1", nodes="n2"), ())
    assert [(a.job, a.aliases) for [a] in found.values()] == [
        ("slurm:7", ("slurm:7+0",)),
        ("slurm:7", ("slurm:8", "slurm:7+1")),
    ]


@pytest.mark.parametrize(
    ("more", "states"),
    [("FailedNode=n2 ", ["peer_failed", "node_failed"]), ("", ["failed", "failed"])],
)
def test_only_the_node_that_slurm_names_has_failed(more, states):
    found = parse_jobs(record(state="NODE_FAIL", nodes="n[1-2]", more=more), ())
    assert [(a.state, a.end_ms) for [a] in found.values()] == [(s, 1772000600_000) for s in states]


def test_an_unreadable_record_costs_no_other(caplog):
    assert list(parse_jobs(record(nodes="n[") + record("JobId=8", nodes="n2"), ())) == ["n2"]
    assert "JobId=7" in caplog.text


def test_pods_are_grouped_and_placed_only_if_their_job_has_every_gpu(kubernetes):
    of_a_job = {"batch.kubernetes.io/job-name": "train-workers-0"}
    for name in ("w0", "w1"):
        kubernetes.add_pod(name, "n1", 2, labels=of_a_job | {"jobset.sigs.k8s.io/jobset-name": "t"})
    lws = {f"leaderworkerset.sigs.k8s.io/{k}": v for k, v in (("name", "s"), ("group-index", "1"))}
    kubernetes.add_pod("s-1", "n2", labels=lws)
    kubernetes.add_pod("p", "n2", labels={"training.kubeflow.org/job-name": "p"})
    kubernetes.add_pod("j", "n2", labels={"job-name": "j"})
    kubernetes.add_pod("notebook", "n3", 4)
    kubernetes.add_pod("dns", "n3", gpus=0)
    kubernetes.add_pod("queued", None, phase="Pending")

    assert listed(scheduler(kubernetes.settings()), "job", "gpus") == {
        "n1": [("jobset:default/t", ALL)] * 2,
        "n2": [("job:default/j", SOME), ("lws:default/s/1", SOME), ("pytorchjob:default/p", SOME)],
        "n3": [("pod:default/notebook", ALL)],
    }


def test_how_a_pod_ended(kubernetes):
    def exited(reason):
        ended = {"exitCode": 1, "reason": reason, "finishedAt": "2099-01-01T00:00:00Z"}
        status = {"name": "main", "image": "none", "imageID": "", "ready": False, "restartCount": 0}
        return {"containerStatuses": [status | {"state": {"terminated": ended}}]}

    ends = {
        "failed": exited("Error"),
        "out_of_memory": exited("OOMKilled"),
        "timed_out": {"reason": "DeadlineExceeded"},
        "node_failed": {"reason": "UnexpectedAdmissionError"},
        "preempted": {"conditions": [{"type": "DisruptionTarget", "status": "True"}]},
        "completed": {"phase": "Succeeded"},
    }
    for state, status in ends.items():
        kubernetes.add_pod(name := state.replace("_", "-"), "n1")
        kubernetes.ask("PATCH", f"{PODS}/{name}/status", {"status": {"phase": "Failed"} | status})

    found = {each.job: each for each in scheduler(kubernetes.settings()).jobs()["n1"]}

    assert {job: each.state for job, each in found.items()} == {
        f"pod:default/{state.replace('_', '-')}": state for state in ends
    }
    assert found["pod:default/failed"].end_ms == 4070908800_000


def test_the_service_gives_all_ranks_one_job_whatever_their_source(kubernetes, tmp_path):
    job = "jobset:default/t"
    for node in ("n1", "n2"):
        kubernetes.add_pod(f"on-{node}", node, 4, labels={"jobset.sigs.k8s.io/jobset-name": "t"})
    with serving(tmp_path, kubernetes.settings(), scheduler_names={"ours2": "n2"}) as service:

        def shown(name=job):
            return service.http.get(f"/api/v1/jobs/{name}").json()

        service.send(Inventory(now_ms(), "n1", jobs={3: ("pod:default/on-n1",)}))
        eventually(lambda: shown().get("nodes") == ["n1", "ours2"])
        service.send(Event(now_ms(), "n1/gpu3", "xid.79"), Event(now_ms(), "ours2/gpu0", "xid.79"))
        eventually(lambda: len(service.get("incidents", job=job)["items"]) == 2)
        [incident] = service.get("incidents", node="n1")["items"]
        assert incident["jobs"] == [job]
        assert service.get("incidents", job="slurm:1")["items"] == []
        assert service.http.get("/api/v1/jobs/slurm:1").status_code == 404

        kubernetes.remove_pods()
        eventually(lambda: shown()["state"] == "ended")
        assert shown("pod:default/on-n1") == shown()
        assert (shown()["id"], shown()["user"]) == (job, "default")
        assert {"n1/gpu3", None} == {each["gpu"] for each in shown()["gpus"]}
