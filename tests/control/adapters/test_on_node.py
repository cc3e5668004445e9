"""Rackwatch's commands on a node, through a stand-in for ssh and through a site's own command."""

import os

import pytest

from rackwatch.core.errors import InputError
from tests.control.adapters.making import ODD_NAMES, adapters, perform, script

# As sshd does, it gives everything after the host to a shell.
SSH = 'printf "%s\\n" "$@" >asked; until [ "$1" = -- ]; do shift; done; shift 2; exec sh -c "$*"'
PASSWORD = "echo 'sudo: a password is required' >&2; exit 1"
NO_ROUTE = "echo 'ssh: connect to host n1 port 22: No route to host' >&2; exit 255"
DROPPED = "echo 'Connection to n1 closed by remote host.' >&2; exit 255"
SRUN_LOST = "echo 'srun: error: Node failure on n1' >&2; exit 1"


@pytest.fixture
def site(tmp_path, monkeypatch):
    script(tmp_path / "ssh", SSH)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")

    def make(program='printf "[%s]" "$@"', **access):
        usual = {"type": "ssh", "program": script(tmp_path / "rackwatch", program)}
        return adapters(tmp_path, run_on_node=usual | access)

    return make


@pytest.mark.parametrize(
    ("name", "devices", "words"),
    [
        ("check", (), "[check][--node][n1][--level][2]"),
        ("evidence", ("n1/gpu3",), "[repair][evidence][--node][n1]"),
        ("reboot", ("n1/gpu3",), "[repair][reboot][--now]"),
        ("reset", ("n1/gpu3", "n1/0000:19:00"), "[repair][reset][--node][n1][gpu3][0000:19:00]"),
        ("reset", ("n1/gpu3", "n1"), "[repair][reset][--node][n1]"),
        ("reset", ("n1/gpu3", "n1/mlx5_0"), "[repair][reset][--node][n1]"),
        ("reset", ("n1/--force",), "[repair][reset][--node][n1]"),
        ("reset", ("n1/gpu3; true",), "[repair][reset][--node][n1]"),
    ],
)
def test_each_word_reaches_the_node_as_it_was(site, name, devices, words):
    result = perform(site(level=2, site_file="/a b/$HOME's"), name, devices=devices)
    assert (result.ending, result.detail) == ("done", f"{words}[--config][/a b/$HOME's]")


def test_ssh_goes_to_the_scheduler_s_name_as_the_site_says(site, tmp_path):
    over_ssh = site(user="fixer", options=["-oConnectTimeout=3"])
    assert perform(over_ssh, "check", scheduler_name="n1.east").detail == "[check][--node][n1]"
    asked = (tmp_path / "asked").read_text().splitlines()
    assert (asked[0], asked[-5:-1]) == ("-oConnectTimeout=3", ["-l", "fixer", "--", "n1.east"])
    assert "-oBatchMode=yes" in asked


def test_a_site_s_way_gets_the_node_in_its_environment_and_our_words_after_its_own():
    command = ["sh", "-c", 'echo "$RACKWATCH_NODE: $*"', "sh"]
    own = adapters(run_on_node={"type": "command", "command": command})
    detail = perform(own, "check", scheduler_name="n1.east").detail
    assert detail == "n1.east: /opt/rackwatch/bin/rackwatch check --node n1"


def test_an_odd_name_runs_nothing(site, tmp_path):
    for name in ODD_NAMES:
        assert perform(site(), "check", scheduler_name=name).ending == "not_run"
        assert perform(site(), "reset", name, scheduler_name="n1").ending == "not_run"
    assert not (tmp_path / "asked").exists()


@pytest.mark.parametrize(
    ("program", "check", "reboot"),
    [
        ("echo It failed.; exit 1", "failed", "failed"),
        ("exit 75", "not_run", "not_run"),
        ("exit 69", "not_run", "no_way"),
        ("echo 'No such command' >&2; exit 2", "not_run", "not_run"),
        ("exec ./absent", "not_run", "not_run"),
        (f"echo Welcome; {PASSWORD}", "not_run", "not_run"),
        (NO_ROUTE, "not_run", "not_run"),
        (DROPPED, "not_run", "unknown"),
        ("exit 255", "not_run", "unknown"),
        (SRUN_LOST, "not_run", "unknown"),
        ("kill -9 $$", "not_run", "unknown"),
        ("echo 'Traceback (most recent call last):'; exit 1", "not_run", "unknown"),
    ],
)
def test_a_way_that_fails_is_no_verdict_and_repeats_no_reboot(site, program, check, reboot):
    endings = [perform(site(program), name).ending for name in ("check", "reboot")]
    assert endings == [check, reboot]


def test_the_detail_is_the_last_line_and_json_is_kept_apart_from_warnings(site):
    noisy = site("echo gpu0; echo n1 failed.; echo 'Warning: a new host key' >&2; exit 1")
    result = perform(noisy, "check")
    assert result.detail == "n1 failed." and "Warning" in result.output
    assert perform(noisy, "check", as_json=True).output == "gpu0\nn1 failed.\n"
    assert "No route to host" in perform(site(NO_ROUTE), "check").detail


def test_a_check_that_hangs_has_an_unknown_end(site):
    assert perform(site("exec sleep 60"), "check", timeout_s=0.1).ending == "unknown"


def test_a_site_s_own_command_wins(tmp_path):
    own = adapters(
        tmp_path,
        {"type": "slurm", "bin_dir": "."},
        run_on_node={"type": "command", "command": "false"},
        release={"check": ["echo", "own check"]},
        repair={"commands": {"reboot": ["echo", "own reboot"]}},
    )
    assert [perform(own, name).detail for name in ("check", "reboot")] == [
        "own check",
        "own reboot",
    ]
    assert set(own.performers["default"]) == {"evidence", "reset", "reboot", "check"}


@pytest.mark.parametrize(
    ("access", "problem"),
    [
        ({"type": "shh"}, "did you mean 'ssh'"),
        ({"type": "kubernetes"}, "image"),
        ({"type": "command"}, "command"),
        ({"type": "srun", "program": []}, "program"),
        ({"type": "ssh", "site_file": "site.yaml"}, "must start with /"),
    ],
)
def test_a_mistake_is_explained(access, problem):
    with pytest.raises(InputError, match=problem):
        adapters(run_on_node=access)
