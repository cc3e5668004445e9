import os
import re
import subprocess
import sys
import threading

import httpx

from rackwatch.control.adapters.configured import Adapters
from rackwatch.control.adapters.protocols import Order, Task
from rackwatch.traces.simulator.demo import HISTORY_S, stage
from rackwatch.traces.simulator.stand_ins import StandIns
from tests.support.stores import T0
from tests.support.virtual import VirtualRun

DEMO = [sys.executable, "-m", "rackwatch.cli.main", "demo", "--listen", "127.0.0.1:0"]
EXPECTED = {
    ("gpu.thermal_throttle", "n004/gpu1"),
    ("gpu.lost", "n025/gpu2"),
    ("coolant.low_flow", "r03"),
}
STRAGGLER = ("gpu.straggler", "n060/gpu1")


def test_the_demo_shows_its_first_faults_and_cleans_up_on_sigterm(tmp_path):
    with subprocess.Popen(
        [*DEMO, "--duration", "300"],  # Only so that a broken demo cannot hang the tests.
        env=os.environ | {"TMPDIR": str(tmp_path)},
        stdout=subprocess.PIPE,
        text=True,
    ) as demo:
        try:
            output, printed = "", set()
            while not printed >= EXPECTED and (line := demo.stdout.readline()):
                output += line
                printed.update(re.findall(r"^(?:WARNING|CRITICAL)  (\S+)  (\S+)", line))
            assert printed - {STRAGGLER} == EXPECTED
            url = re.search(r"console is at (http://\S+/)", output)[1] + "api/v1/incidents"
            served = httpx.get(url, timeout=60, trust_env=False).json()["items"]
        finally:
            demo.terminate()
        output += demo.stdout.read()
    assert {(incident["kind"], incident["target"]) for incident in served} >= EXPECTED
    assert "simulated" in output
    assert all(each["jobs"] for each in served if each["kind"].startswith("gpu."))
    assert set(re.findall(r"evidence +(\S+)", output)) >= {target for _, target in EXPECTED}
    assert re.search(r"drain +n025: done", output) and re.search(r"drain +r03: blocked", output)
    assert demo.returncode == 0
    assert not list(tmp_path.iterdir())


def test_the_demo_keeps_out_of_a_directory_that_has_data(tmp_path):
    (tmp_path / "log").mkdir()
    command = [*DEMO, "--duration", "1", "--data-dir", tmp_path]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    assert result.returncode == 2 and "is not empty" in result.stderr
    assert [path.name for path in tmp_path.iterdir()] == ["log"]


def test_the_lost_gpu_is_mended_within_two_minutes_and_with_no_person():
    simulation, site = stage(T0)
    scheduler = StandIns(simulation, check_s=0)
    run = VirtualRun(site, scheduler.adapters, T0)
    for second in range(0, 121, 3):
        run.step(T0 + 1000 * second, simulation.advance_to(HISTORY_S + second))

    incidents = {(each.kind, each.target): each for each in run.records("incidents")}
    assert incidents.keys() == {*EXPECTED, STRAGGLER}
    assert incidents[STRAGGLER].jobs == ("slurm:1010",)
    holds = {each.target: each for each in run.records("holds")}
    assert holds["n025"].was_mended_unaided
    assert (holds["r03"].state, holds["r03"].guard) == ("waiting", "approval")
    actions = {each.type: each for each in run.records("actions") if each.target == "n025"}
    assert {name: each.status for name, each in actions.items()} == dict.fromkeys(
        ("drain", "repair", "check", "release"), "done"
    )
    job, [reboot] = scheduler.jobs()["n025"][0], holds["n025"].mending.repairs
    assert (job.job, job.state, reboot.step) == ("slurm:1006", "failed", "reboot")
    assert actions["drain"].at_ms < job.end_ms <= reboot.started_ms < actions["release"].at_ms
    assert scheduler.nodes()["n025"].standing == "in_service"
    assert run.service.controller.health.troubles == {}


def test_the_demo_s_site_has_no_way_to_act_on_a_real_machine():
    own = Adapters.build(stage(T0)[1])
    assert not (own.schedulers or own.pagers or own.heartbeat or any(own.performers.values()))


def test_the_stand_ins_keep_jobs_off_a_drained_node_and_pass_only_a_sound_one():
    simulation, _ = stage(T0)
    scheduler = StandIns(simulation, check_s=0)
    check = scheduler.adapters.performers["default"]["check"]
    order = Order("id", "n025", ("n025", "elsewhere"), "why")
    assert list(scheduler.drain(order)) == ["n025"]
    simulation.advance_to(HISTORY_S + 10)
    scheduler.jobs()
    simulation.advance_to(HISTORY_S + 330)  # Past the longest wait between two jobs.
    assert not scheduler.nodes()["n025"].busy
    tasks = (Task("id", node, node, 1) for node in ("n025", "n026"))
    assert [check(task, threading.Event()).ending for task in tasks] == ["failed", "done"]
    scheduler.release(order)
    simulation.advance_to(HISTORY_S + 340)
    assert scheduler.nodes()["n025"].busy
