"""The site's own commands, which reset, reboot and check a node."""

import threading

import pytest

from rackwatch.control.adapters.configured import Adapters
from rackwatch.control.adapters.protocols import Task
from rackwatch.control.adapters.tasks.programs import run_site_command
from rackwatch.core.settings.base import load
from rackwatch.core.settings.site import Site


def task(node="n1", timeout_s=60):
    return Task("0a", "ours", node, timeout_s, ("ours/gpu3",))


def test_commands_run_in_the_site_file_s_directory(tmp_path):
    (tmp_path / "site.yaml").write_text("actions: {repair: {commands: {reset: [sh, reset.sh]}}}")
    (tmp_path / "reset.sh").write_text('echo "$RACKWATCH_DEVICES" >"$RACKWATCH_NODE"')
    performers = Adapters.build(load(Site, tmp_path / "site.yaml")).performers["default"]
    assert list(performers) == ["reset"]
    assert performers["reset"](task(), threading.Event()).ending == "done"
    assert (tmp_path / "n1").read_text() == "ours/gpu3\n"


@pytest.mark.parametrize(
    ("script", "ending", "detail"),
    [
        ('test "$RACKWATCH_NODE" = "n1; false"', "done", ""),
        ("echo GPU 3 failed; exit 4", "failed", "exit status 4 on n1; false: GPU 3 failed"),
        ("exit 75", "not_run", "exit status 75 on n1; false"),
        ("exit 69", "no_way", "exit status 69 on n1; false"),
        ("exit 255", "unknown", "exit status 255 on n1; false"),
    ],
)
def test_the_exit_status_says_how_it_ended(tmp_path, script, ending, detail):
    result = run_site_command(["sh", "-c", script], tmp_path, task("n1; false"), threading.Event())
    assert (result.ending, result.detail) == (ending, detail)


def test_a_command_that_is_missing_has_not_run(tmp_path):
    result = run_site_command(["./absent"], tmp_path, task(), threading.Event())
    assert (result.ending, result.detail) == (
        "not_run",
        "cannot run ./absent: No such file or directory",
    )


def test_a_command_that_hangs_is_ended(tmp_path):
    result = run_site_command(["sleep", "60"], tmp_path, task(timeout_s=0.1), threading.Event())
    assert (result.ending, result.detail) == ("unknown", "it did not end within 0.1 s on n1")
