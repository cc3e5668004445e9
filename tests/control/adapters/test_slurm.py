"""Against a real slurmctld, with real jobs."""

import shlex
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from rackwatch.control.adapters.protocols import Refused, TryLater
from rackwatch.control.adapters.schedulers.orders import having
from rackwatch.control.adapters.schedulers.slurm_nodes import parse_nodes, sign_reason
from rackwatch.control.adapters.tasks.slurm_reboot import drops_drains
from rackwatch.core.times import now_ms
from tests.control.adapters.end_to_end import serving_after_a_lost_gpu
from tests.control.adapters.making import (
    ODD_NAMES,
    adapters,
    job_until,
    order,
    perform,
    scheduler,
    script,
    standings,
)
from tests.support.serving import eventually


def wrapped(folder, program, script):
    """A `bin_dir` in which one command is this script. The real one is $REAL."""
    for name in ("scontrol", "scancel"):
        body = script if name == program else 'exec $REAL "$@"'
        (folder / name).write_text(f"#!/bin/sh\nREAL={shutil.which(name)}\n{body}\n")
        (folder / name).chmod(0o755)
    return str(folder)


def test_the_service_drains_and_pages_for_a_fatal_xid(slurm, receiver, tmp_path):
    job = slurm.submit("n1", job_until(tmp_path / "done"))
    with serving_after_a_lost_gpu(tmp_path, slurm.settings(), receiver):
        assert slurm.states() == {"n1": "draining", "n2": "idle", "n3": "idle", "c1": "idle"}
        assert slurm.reason("n1").startswith("rackwatch: critical gpu.lost on n1/gpu0")
        assert slurm.job_state(job) == "RUNNING"


def test_a_drain_lets_the_running_job_finish_and_a_release_lifts_it(slurm, tmp_path):
    adapter = scheduler(slurm.settings())
    job = slurm.submit("n1", job_until(tmp_path / "done"))

    state = adapter.drain(order("n1"))["n1"]

    assert (state.standing, state.busy) == ("ours", True)
    assert slurm.states() == {"n1": "draining", "n2": "idle", "n3": "idle", "c1": "idle"}
    assert slurm.reason("n1").startswith("rackwatch: Xid 79 on gpu0")
    assert slurm.job_state(job) == "RUNNING"
    (tmp_path / "done").touch()
    eventually(lambda: not adapter.nodes()["n1"].busy)
    assert (slurm.job_state(job), slurm.states()["n1"]) == ("COMPLETED", "drained")
    for _ in range(2):
        adapter.release(order("n1"))
    eventually(lambda: adapter.nodes()["n1"].standing == "in_service")


@pytest.mark.parametrize("to", ["steps", "batch"])
def test_only_a_drained_nodes_jobs_are_signalled_and_only_once(slurm, tmp_path, monkeypatch, to):
    monkeypatch.setenv("SCANCEL_PARTITION", "another")
    adapter = scheduler(slurm.settings(signal="USR1", signal_to=to))
    script = job_until(tmp_path / "done", trap="trap 'echo checkpoint' USR1")
    script = f"srun sh -c {shlex.quote(script)}" if to == "steps" else script
    ours, other = slurm.submit("n1", script), slurm.submit("n2", script)

    adapter.drain(order("n1"))
    eventually(lambda: "checkpoint" in slurm.output(ours))
    adapter.drain(order("n1", "n3"))
    (tmp_path / "done").touch()

    eventually(lambda: {slurm.job_state(ours), slurm.job_state(other)} == {"COMPLETED"})
    assert [slurm.output(job).count("checkpoint") for job in (ours, other)] == [1, 0]


def test_a_failed_signal_does_not_undo_the_drain(slurm, tmp_path, caplog):
    bin_dir = wrapped(tmp_path, "scancel", "echo busy >&2; exit 1")
    states = scheduler(slurm.settings(signal="USR1", bin_dir=bin_dir)).drain(order("n1"))
    assert standings(states) == {"n1": "ours"}
    assert "missed the signal" in caplog.text


def test_the_fleet_is_listed_with_its_gpu_nodes_marked(slurm):
    states = scheduler(slurm.settings()).nodes()
    assert set(standings(states).values()) == {"in_service"}
    assert {name for name, state in states.items() if not state.has_gpus} == {"c1"}


@pytest.mark.parametrize("state", ["DRAIN", "FAIL"])
def test_a_racks_drain_neither_overwrites_nor_releases_anothers_hold(slurm, state):
    adapter, rack = scheduler(slurm.settings()), order("n1", "n2", "gone")
    slurm.update("n2", f"State={state}", "Reason=bad DIMM\nrackwatch: second line")

    states = adapter.drain(rack)
    adapter.release(rack)

    assert standings(states) == {"n1": "ours", "n2": "theirs"}
    assert slurm.states()["n1"] == "idle"
    assert adapter.nodes()["n2"] == states["n2"]
    assert states["n2"].reason == "bad DIMM rackwatch: second line"


@pytest.mark.parametrize("edit", ["RMA 17", "{} do not resume", "{}\nRMA 17", "rackwatch: mine"])
def test_an_operator_who_edits_our_reason_has_taken_the_hold(slurm, edit):
    adapter = scheduler(slurm.settings())
    adapter.drain(order("n1"))
    slurm.update("n1", "State=DRAIN", f"Reason={edit.format(slurm.reason('n1'))}")

    adapter.release(order("n1"))

    assert (slurm.states()["n1"], adapter.nodes()["n1"].standing) == ("drained", "theirs")


def test_a_resume_reads_as_in_service_before_the_node_has_answered(slurm):
    adapter = scheduler(slurm.settings())
    adapter.drain(order("n1"))
    slurm.update("n1", "State=RESUME")
    assert adapter.nodes()["n1"].standing == "in_service"


def test_a_second_drain_keeps_the_first_reason(slurm):
    adapter = scheduler(slurm.settings())
    first = adapter.drain(order("n1"))
    assert adapter.drain(order("n1", reason="another", id="order2")) == first


def test_a_release_leaves_a_node_down_if_it_went_down_meanwhile(slurm):
    adapter = scheduler(slurm.settings())
    adapter.drain(order("n1"))
    slurm.update("n1", "State=DOWN", f"Reason={slurm.reason('n1')} : Not responding")
    assert adapter.nodes()["n1"].standing == "ours"

    adapter.release(order("n1"))

    assert (slurm.states()["n1"], adapter.nodes()["n1"].standing) == ("down", "down")


def test_a_reboot_asap_reads_as_the_hold_that_was_there_and_then_as_a_boot(slurm, monkeypatch):
    monkeypatch.setenv("TZ", "Far-13")
    monkeypatch.setenv("SLURM_TIME_FORMAT", "relative")
    adapter, began_ms = scheduler(slurm.settings()), now_ms()
    slurm.submit("n1", job_until("never"))
    assert adapter.drain(order("n1"))["n1"].boot_ms < began_ms

    slurm.run("scontrol", "reboot", "ASAP", "n1")
    assert adapter.nodes()["n1"].standing == "ours"
    slurm.run("scancel", "--user=root", "--full", "--signal=KILL")
    slurm.await_reboot("n1")
    state = adapter.nodes()["n1"]
    assert (state.standing, state.busy, state.rebooting) == ("ours", False, True)
    slurm.finish_reboot("n1")

    state = adapter.nodes()["n1"]
    assert state.standing == "in_service"
    assert began_ms < state.boot_ms <= now_ms()
    assert standings(adapter.drain(order("n1", id="order2"))) == {"n1": "ours"}


def test_a_node_that_awaits_a_plain_reboot_takes_jobs_and_so_is_drained(slurm):
    adapter = scheduler(slurm.settings())
    slurm.submit("n1", job_until("never"))
    slurm.run("scontrol", "reboot", "reason=new kernel", "n1")
    assert standings(adapter.drain(order("n1"))) == {"n1": "ours"}
    slurm.run("scancel", "--user=root", "--full", "--signal=KILL")
    slurm.finish_reboot("n1")
    assert adapter.nodes()["n1"].standing == "ours"


def test_our_drain_stays_ours_when_slurm_writes_of_missing_gpus_over_it(slurm):
    adapter = scheduler(slurm.settings())
    adapter.drain(order("n1", "n2"))
    slurm.update("n2", "State=DRAIN", "Reason=RMA 17")
    adapter.nodes()
    # What 23.02 and later write when a node registers. This release keeps the old reason.
    slurm.update(
        "n[1-3]", "State=DRAIN", "Reason=gres/gpu count reported lower than configured (7 < 8)"
    )

    assert having("ours", adapter.nodes()) == ["n1"]
    adapter.release(order("n1", "n2", "n3"))
    assert slurm.states() == {"n1": "idle", "n2": "drained", "n3": "drained", "c1": "idle"}


def test_odd_names_drain_nothing_and_release_nothing(slurm):
    adapter = scheduler(slurm.settings(signal="TERM"))
    odd = (*ODD_NAMES, "pair", "localhost", "main", "N1")  # A node set, a host and a partition.
    assert standings(adapter.drain(order(*odd, "n3"))) == {"n3": "ours"}
    assert slurm.states() == {"n1": "idle", "n2": "idle", "n3": "drained", "c1": "idle"}
    adapter.drain(order("n1"))
    adapter.release(order(*odd))
    assert slurm.states() == {"n1": "drained", "n2": "idle", "n3": "drained", "c1": "idle"}


@pytest.mark.parametrize(
    "reason",
    [
        "",
        '"q" State=DOWN NodeName=ALL',
        "a\nNodeName=n2\n   State=DOWN",
        "91 °C [a@b]\0",
        "x " * 999,
    ],
)
def test_any_reason_stays_text_and_stays_ours(slurm, reason):
    adapter = scheduler(slurm.settings())
    assert standings(adapter.drain(order("n1", reason=reason))) == {"n1": "ours"}
    assert slurm.states() == {"n1": "drained", "n2": "idle", "n3": "idle", "c1": "idle"}


def test_a_user_without_rights_is_refused(slurm, tmp_path):
    script = 'exec setpriv --reuid=65534 --regid=65534 --clear-groups $REAL "$@"'
    adapter = scheduler(slurm.settings(bin_dir=wrapped(tmp_path, "scontrol", script)))
    with pytest.raises(Refused, match=r"Invalid user id.*run as root"):
        adapter.drain(order("n1"))


@pytest.mark.parametrize("failure", ["exit 1", "exit 0", "echo NodeName=n1; exit 0"])
def test_nothing_changes_when_the_state_cannot_be_read(slurm, tmp_path, failure):
    scheduler(slurm.settings()).drain(order("n2"))
    script = f'case "$*" in *show*) {failure};; esac; exec $REAL "$@"'
    adapter = scheduler(slurm.settings(bin_dir=wrapped(tmp_path, "scontrol", script)))
    for act in (adapter.drain, adapter.release):
        with pytest.raises(TryLater):
            act(order("n1", "n2"))
    assert slurm.states() == {"n1": "idle", "n2": "drained", "n3": "idle", "c1": "idle"}


def test_a_command_that_hangs_or_is_missing_means_try_later(tmp_path):
    adapter = scheduler({"type": "slurm", "bin_dir": ".", "timeout_s": 0.2}, tmp_path)
    with pytest.raises(TryLater, match=r"check `scheduler\.bin_dir`"):
        adapter.nodes()
    wrapped(tmp_path, "scontrol", "exec sleep 600")
    with pytest.raises(TryLater, match=r"did not finish within 0\.2 s"):
        adapter.nodes()


def test_a_reboot_is_sent_once_and_keeps_the_drain(slurm, caplog):
    site, before = adapters(scheduler=slurm.settings()), slurm.reboots("n2")
    assert perform(site, "reboot", "n2").ending == "not_run"  # It is not ours yet.
    site.schedulers["default"].drain(order("n2"))

    results = [perform(site, "reboot", "n2") for _ in range(2)]
    eventually(lambda: slurm.reboots("n2") > before)
    assert site.schedulers["default"].nodes()["n2"].rebooting
    slurm.finish_reboot("n2")

    assert [each.ending for each in results] == ["done", "done"]
    assert all("ResumeTimeout of 60 s is too short" in each.detail for each in results)
    assert (caplog.text.count("ResumeTimeout"), slurm.reboots("n2")) == (1, before + 1)
    state = scheduler(slurm.settings()).nodes()["n2"]
    assert (slurm.flags("n2"), state.standing, state.rebooting) == (
        {"IDLE", "DRAIN"},
        "ours",
        False,
    )


@pytest.mark.parametrize(
    ("said", "ending"),
    [
        ("Unable to contact slurm controller (connect failure)", "not_run"),
        ("Access/permission denied", "not_run"),
        ("Socket timed out on send/recv operation", "unknown"),
    ],
)
def test_a_reboot_is_tried_again_only_if_it_cannot_have_been_taken(slurm, tmp_path, said, ending):
    refusing = f'[ "$1" = reboot ] && {{ echo "{said}" >&2; exit 1; }}; exec $REAL "$@"'
    site = adapters(scheduler=slurm.settings(bin_dir=wrapped(tmp_path, "scontrol", refusing)))
    site.schedulers["default"].drain(order("n1"))
    assert perform(site, "reboot").ending == ending


def test_with_no_reboot_program_it_takes_the_way_to_the_node_or_none(slurm, tmp_path):
    lacking = '$REAL "$@" | sed "s/^RebootProgram.*/RebootProgram           = (null)/"'
    settings = slurm.settings(bin_dir=wrapped(tmp_path, "scontrol", lacking))
    scheduler(settings).drain(order("n1"))
    assert perform(adapters(scheduler=settings), "reboot").ending == "no_way"
    echoing = {"type": "command", "command": "echo", "program": "rackwatch"}
    result = perform(adapters(scheduler=settings, run_on_node=echoing), "reboot")
    assert (result.ending, result.detail) == ("done", "rackwatch repair reboot --now")


@pytest.mark.parametrize("name", ["ASAP", *ODD_NAMES])
def test_an_odd_name_is_never_given_to_scontrol_reboot(tmp_path, name):
    site = adapters(tmp_path, {"type": "slurm", "bin_dir": "."})
    assert perform(site, "reboot", name).ending == "no_way"


@pytest.mark.parametrize(
    ("version", "returns", "drops"),
    [("22.05.8", 2, True), ("23.11.5", 2, True), ("23.11.10", 2, False), ("22.05.8", 1, False)],
)
def test_only_an_old_slurm_that_returns_every_node_needs_a_fail(version, returns, drops):
    assert drops_drains({"SLURM_VERSION": version, "ReturnToService": str(returns)}) == drops


@pytest.mark.parametrize("reason", ["{} : reboot issued : reboot timed out", "reboot timed out"])
@pytest.mark.parametrize("drained", [False, True])
def test_a_node_that_our_reboot_left_down_is_ours_again_and_resumed(slurm, reason, drained):
    adapter, reason = scheduler(slurm.settings()), reason.format(sign_reason("Xid 79"))
    for state in ("DOWN", "DRAIN")[: 1 + drained]:
        slurm.update("n1", f"State={state}", f"Reason={reason}")
    slurm.update("n2", "State=DOWN", "Reason=bad DIMM")
    both = order("n1", "n2", rebooted=True)

    assert standings(adapter.drain(both)) == {"n1": "ours", "n2": "theirs"}
    assert "DRAIN" in slurm.flags("n1")
    scheduler(slurm.settings()).release(both)

    assert (slurm.states()["n1"], slurm.states()["n2"]) == ("idle", "down")


def test_a_node_that_is_down_for_no_reboot_of_ours_is_not_taken(slurm):
    slurm.update("n1", "State=DOWN", "Reason=Not responding")
    assert standings(scheduler(slurm.settings()).drain(order("n1"))) == {"n1": "down"}


def test_ending_jobs_requeues_those_that_allow_it_and_only_on_our_nodes(slurm):
    options = {"n1": (), "n2": ("--no-requeue",), "n3": ()}
    jobs = [slurm.queue(node, job_until("never"), *more) for node, more in options.items()]
    eventually(lambda: all("up" in slurm.output(job) for job in jobs))
    slurm.update("n3", "State=DRAIN", "Reason=firmware")

    scheduler(slurm.settings()).drain(order("n1", "n2", "n3", ends_jobs=True))

    eventually(lambda: list(map(slurm.job_state, jobs)) == ["PENDING", "CANCELLED", "RUNNING"])


def through_srun(slurm, program):
    return adapters(scheduler=slurm.settings(), run_on_node={"type": "srun", "program": program})


def test_srun_checks_a_drained_node_and_passes_it_none_of_our_secrets(slurm, tmp_path, monkeypatch):
    monkeypatch.setenv("RACKWATCH_TOKEN", "s3cret")
    monkeypatch.setenv("SLURM_NTASKS", "2")
    says = 'echo "$SLURMD_NODENAME$RACKWATCH_TOKEN failed $*"; exit 1'
    site = through_srun(slurm, script(tmp_path / "rackwatch", says))
    site.schedulers["default"].drain(order("n2"))
    result = perform(site, "check", "n2")
    assert (result.ending, result.detail) == ("failed", "n2 failed check --node n2")
    assert perform(site, "check", "n2", as_json=True).output == "n2 failed check --node n2 --json\n"


def test_srun_s_own_errors_are_no_failed_check(slurm, tmp_path):
    missing = perform(through_srun(slurm, str(tmp_path / "absent")), "check")
    assert missing.ending == "not_run" and "No such file" in missing.detail
    access = {"type": "srun", "program": "/bin/true", "options": "--no-such-option"}
    refused = perform(adapters(scheduler=slurm.settings(), run_on_node=access), "check")
    assert refused.ending == "not_run" and "no-such-option" in refused.detail


def test_a_check_that_is_called_off_ends_on_the_node(slurm, tmp_path):
    pid, stop = tmp_path / "pid", threading.Event()
    site = through_srun(slurm, script(tmp_path / "rackwatch", f"echo $$ >{pid}; exec sleep 120"))
    with ThreadPoolExecutor() as pool:
        pool.submit(perform, site, "check", stop=stop)
        eventually(lambda: pid.exists() and pid.read_text())
        stop.set()
    eventually(lambda: not Path("/proc", pid.read_text().strip()).exists())


OURS = sign_reason("Xid 79")


@pytest.mark.parametrize(
    ("state", "reason", "standing"),
    [
        ("IDLE+CLOUD+POWERED_DOWN", "", "in_service"),
        ("ALLOCATED+MAINTENANCE+RESERVED", "", "in_service"),
        ("IDLE+NOT_RESPONDING", "", "down"),
        ("IDLE*", "", "down"),
        ("UNKNOWN", "", "down"),
        ("DOWN+NOT_RESPONDING", "Not responding", "down"),
        ("DOWN", "bad DIMM", "theirs"),
        ("MIXED+REBOOT_REQUESTED", "new kernel", "in_service"),
        ("DOWN+REBOOT_ISSUED", "reboot requested : reboot issued", "down"),
        ("DOWN+POWERED_DOWN", "ResumeTimeout reached", "down"),
        ("DOWN+DRAIN+REBOOT_ISSUED", "Reboot ASAP : reboot issued", "theirs"),
        ("DOWN+DRAIN", f"{OURS} : reboot issued : reboot complete", "ours"),
        ("DOWN+DRAIN", f"{OURS} : ResumeTimeout reached", "ours"),
        ("IDLE+DRAIN+INVALID_REG", OURS, "ours"),
        ("MIXED+DRAIN+REBOOT_REQUESTED", "Reboot ASAP", "theirs"),
        ("DOWN+DRAIN+REBOOT_ISSUED", f"{OURS} : reboot issued", "ours"),
        ("DOWN+DRAIN", f"{OURS} : Not responding : Node unexpectedly rebooted", "ours"),
        ("DOWN", f"{OURS} : reboot issued : reboot timed out", "down"),
        ("DOWN+DRAIN", f"{OURS} : reboot issued : reboot timed out", "ours"),
        ("DOWN+FAIL", f"{OURS} : reboot issued : reboot timed out", "ours"),
        ("DOWN+DRAIN", "reboot timed out", "down"),
        ("IDLE+DRAIN", "reboot issued", "down"),
        ("DOWN+DRAIN", "bad DIMM : reboot timed out", "theirs"),
        ("IDLE+DRAIN", f"{OURS} : Prolog error", "theirs"),
        ("IDLE+DRAIN", OURS.replace("79", "79 and a bad cable"), "theirs"),
    ],
)
def test_states_that_the_test_cluster_does_not_reach(state, reason, standing):
    listing = (
        f"NodeName=n1 Arch=x86_64\n   Gres=nic:2,gpu:h100:8(S:0-1)\n   State={state} Weight=1\n"
    )
    listing += "   BootTime=None SlurmdStartTime=None\n"
    listing += f"   Reason={reason} [slurm@1767323045]\n" if reason else ""
    parsed = parse_nodes(f"{listing}   Comment=spare\n\n")["n1"].state
    assert (parsed.standing, parsed.has_gpus, parsed.boot_ms) == (standing, True, None)
