"""What the tests of deploy/ and docs/ share."""

import subprocess
from functools import cache
from pathlib import Path

from typer.main import get_command

from rackwatch.cli.main import build_app
from tests.services import INSTALLED, require

ROOT = Path(__file__).resolve().parents[2]
DEPLOY = ROOT / "deploy"
HELM = DEPLOY / "helm"
CHART = HELM / "rackwatch"
EXAMPLE = [f"--values={HELM}/example-values.yaml", f"--set-file=site={HELM}/example-site.yaml"]


def tool(name):
    path = INSTALLED / "deploy" / "bin" / name
    return require(path.exists() and path, name)


def attempt(*command, **options):
    return subprocess.run(command, capture_output=True, text=True, timeout=120, **options)


def run(*command, **options):
    """Its output, once it has succeeded."""
    result = attempt(*command, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@cache
def _executable():
    return get_command(build_app())


def parse_command(arguments):
    """The options that `rackwatch` takes from these words. Nothing runs; a mistake raises."""
    command, words = _executable(), list(arguments)
    while hasattr(command, "commands"):
        command = command.commands[words.pop(0)]
    return command.make_context("rackwatch", words).params


def check_site(path):
    """`rackwatch config check`."""
    _executable()(["config", "check", str(path)], standalone_mode=False)
