"""The site's own command, which says whether a node may be released."""

import os
import threading
from pathlib import Path

import pytest

from rackwatch.control.adapters.configured import Adapters
from rackwatch.control.adapters.node_check import run_check
from rackwatch.core.settings.actions import Release
from rackwatch.core.settings.base import load
from rackwatch.core.settings.site import Site


def test_a_check_runs_in_the_site_file_s_directory(tmp_path):
    (tmp_path / "site.yaml").write_text("actions: {release: {check: [sh, check.sh]}}")
    (tmp_path / "check.sh").write_text('touch "$RACKWATCH_NODE"')
    adapters = Adapters.build(load(Site, tmp_path / "site.yaml"))
    assert adapters.check("n1", threading.Event()) == ""
    assert (tmp_path / "n1").exists()


@pytest.mark.parametrize(
    ("check", "verdict"),
    [
        (["sh", "-c", 'test "$RACKWATCH_NODE" = "n1; false"'], ""),
        (["sh", "-c", "echo GPU 3 failed; exit 4"], "exit status 4 on n1; false: GPU 3 failed"),
        (["./absent"], "cannot run ./absent: No such file or directory"),
        ([], "the site file no longer names a check"),
    ],
)
def test_a_check_passes_only_on_exit_status_0(check, verdict):
    assert run_check(Release(check=check), "n1; false", threading.Event()) == verdict


def test_a_check_that_hangs_has_failed():
    settings = Release(check=["sleep", "60"], check_timeout_s=0.1)
    assert "did not end" in run_check(settings, "n1", threading.Event())


@pytest.mark.parametrize(
    ("ssh", "passes"),
    [
        ("echo '| Memory | Pass |'", True),
        ("echo '| Memory | Pass |'; echo '| Targeted Power | Fail |'", False),
        ("echo '| Memory | Skip |'", False),
        ("echo '| Memory | Pass |'; exit 255", False),
    ],
)
def test_the_dcgmi_example_needs_a_pass_and_no_failure(tmp_path, monkeypatch, ssh, passes):
    (tmp_path / "ssh").write_text(f"#!/bin/sh\n{ssh}\n")
    (tmp_path / "ssh").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    script = Path(__file__).parents[3] / "deploy/checks/dcgmi-diag.sh"
    error = run_check(Release(check=str(script)), "n1", threading.Event())
    assert (not error) == passes
