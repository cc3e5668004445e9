"""Jobs that hang, jobs that only look so, and what the controller makes of them."""

import pytest

from rackwatch.api.console.panels import choose_panels
from rackwatch.core.topology import Topology
from rackwatch.models.engine import checkpoint
from rackwatch.models.engine.runtime import Runtime
from tests.control.rig import Rig
from tests.support.jobs import JOB, POWER_ONLY, UNPROFILED, Training, only_job_rules  # noqa: F401
from tests.support.scenes import START_MS, found, second, targets

GPU = "n3/gpu1"
HUNG = [("job.hung", JOB, "warning")]


@pytest.mark.parametrize(
    "shape",
    [
        {},
        {"lacking": UNPROFILED, "interval_s": 1},
        {"lacking": POWER_ONLY, "interval_s": 30},
        {"lacking": ["utilization_pct"], "interval_s": 60},
    ],
)
def test_a_hang_is_one_ticket_within_six_minutes_that_ends_when_the_job_computes(shape):
    report = Training(**shape).run().hang(GPU, 200, 700).replay()
    assert found(report) == HUNG
    [ticket] = report.incidents
    assert f"while {GPU} went idle" in ticket.summary
    assert (ticket.jobs, ticket.members, ticket.place.node) == ((JOB,), (), "")
    assert 200 + 240 < second(ticket.opened_ms) <= 200 + 360
    assert 700 < second(ticket.resolved_ms) <= 850


@pytest.mark.parametrize(
    ("change", "said"),
    [
        (lambda s: s, "none computes or stands out"),
        (lambda s: s.rest("n3/", 200), "while n3 went idle"),
        (lambda s: s.mute("n3/", 200), "while n3 fell silent"),
        (lambda s: s.set(GPU, 200, power_w=112), f"while {GPU} differs in power"),
        (lambda s: s.run(JOB, 205, ["n3"], [0, 2, 3]), f"while {GPU} left the job"),
    ],
)
def test_the_summary_names_what_stands_out(change, said):
    report = change(Training(seconds=700).run().spin("n", 200)).replay()
    [ticket] = [each for each in report.incidents if each.kind == "job.hung"]
    assert said in ticket.summary
    assert second(ticket.opened_ms) <= 200 + 360


NO_HANG = {
    "a checkpoint": lambda s: s.rest("n", 200, 800),
    "a checkpoint behind a barrier": lambda s: s.hang(GPU, 200, 420),
    "start-up": lambda s: s.hang(GPU, 0, 700),
    "the next job's start-up": lambda s: s.run("slurm:2", 200).hang(GPU, 200),
    "one rank works": lambda s: s.spin("n", 200).compute(GPU, 200, work=0.5),
    "one rank works lightly": lambda s: s.spin("n", 200).set(GPU, 200, utilization_pct=30),
    "light work": lambda s: s.compute("n", 200, work=0.3),
}


@pytest.mark.parametrize("lacking", [(), POWER_ONLY], ids=["profiled", "power"])
@pytest.mark.parametrize("name", NO_HANG)
def test_what_is_no_hang(name, lacking):
    assert found(NO_HANG[name](Training(lacking=lacking).run()).replay()) == []


def test_only_the_job_that_hangs_has_a_ticket_which_never_drains_and_lasts_until_the_job_ends():
    job = "pod:Team.A/train"
    scene = Training(seconds=2000, interval_s=30, rules={"job.hung": {"severity": "critical"}})
    scene.run(job, nodes=["n2", "n3"]).run(nodes=["n1", "n4"]).run(None, 1800, ["n2", "n3"])
    report = scene.spin("n2/", 200).spin("n3/", 200).rest(GPU, 200).replay()
    assert found(report) == [("job.hung", job, "critical")]
    assert targets(report, "drain") == []
    assert 1800 <= second(report.incidents[0].resolved_ms) <= 1860
    first = choose_panels(report.incidents[0], Topology(scene.site))[0]
    assert (first.metric, first.device, first.peers) == ("power_w", GPU, {"n3"})


@pytest.mark.parametrize("failed_s", [200, 600])
def test_a_gpu_that_has_failed_explains_the_hang(failed_s):
    report = Training().run().hang(GPU, 200).event(failed_s, GPU, "xid.79").replay()
    assert found(report) == [("gpu.lost", GPU, "critical")]
    [incident] = report.incidents
    assert ({each.kind for each in incident.evidence}, incident.members) == (
        {"gpu.lost", "job.hung"},
        (),
    )
    assert targets(report, "drain") == ["n3"]


def test_a_failure_under_another_job_explains_nothing():
    scene = Training().run().run("slurm:2", nodes=["n1"]).hang(GPU, 200).rest("n1/", 200)
    report = scene.event(200, "n1/gpu0", "xid.79").replay()
    assert found(report) == [("gpu.lost", "n1/gpu0", "critical"), *HUNG]


def test_a_job_cannot_be_cleared_as_a_node_is():
    rig = Rig().begin("job.hung", JOB, severity="warning")
    assert rig.command("clear", JOB).outcome == "refused"


def test_coverage_counts_only_the_gpus_of_known_jobs():
    def judged(scene):
        detectors = scene.replay().coverage["detectors"]
        return next(
            (each["judged"], each["why"]) for each in detectors if each["name"] == HUNG[0][0]
        )

    assert judged(Training(seconds=100).run(nodes=["n1"])) == (4, None)
    assert judged(Training(seconds=100)) == (0, "No job of several GPUs is known")


def test_findings_do_not_depend_on_cuts_or_checkpoints_and_nothing_is_kept_of_a_job_that_ended():
    scene = Training(seconds=1100).run(start=45).slow("n1/gpu2", 250, 450).hang(GPU, 650)
    scene.run(None, 1000)

    def run(every_s):
        runtime, outputs = Runtime(scene.site), []
        for record in scene.events:
            runtime.add_record(record)
        for block in scene.blocks():
            runtime.add_samples(runtime.narrow(block))
        for at_s in [*range(every_s, 1100, every_s), 1100]:
            outputs += runtime.advance(START_MS + 1000 * at_s)
            state, _ = checkpoint.restore(checkpoint.dump(runtime.state, 0))
            runtime = Runtime(scene.site, state)
        assert (state.jobs.judged, state.jobs.told) == ({}, [])
        assert not [name for name in state.table("gpu").memory if name.startswith("judged job")]
        return [(each.at_ms, each.key, each.summary) for each in outputs]

    whole = run(1100)
    assert len(whole) == 4
    assert run(47) == whole
