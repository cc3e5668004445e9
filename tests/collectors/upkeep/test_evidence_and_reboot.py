"""Saving a bug report and asking for a reboot, with stand-ins for every program."""

import pytest
from typer.testing import CliRunner

from rackwatch.cli.main import build_app
from rackwatch.collectors.upkeep.evidence import save_evidence
from rackwatch.collectors.upkeep.reboot import reboot
from rackwatch.core.errors import InputError

TOOL = "nvidia-bug-report.sh"
WRITE = "open('nvidia-bug-report.log.gz', 'w').write('report')"


def test_only_the_latest_reports_are_kept(node, programs):
    assert save_evidence(node.setup(), node.directory).status == 69
    (folder := node.directory / "evidence").mkdir(parents=True)
    for year in range(2001, 2008):
        (folder / f"nvidia-bug-report-{year}.log.gz").touch()
    programs.add(TOOL, WRITE)
    outcome = save_evidence(node.setup(), node.directory)
    *older, latest = sorted(folder.iterdir())
    assert outcome == (0, f"NVIDIA's bug report is saved on n1 at {latest}")
    assert (latest.read_text(), latest.stat().st_mode & 0o777) == ("report", 0o600)
    assert [path.name[-11:-7] for path in older] == ["2004", "2005", "2006", "2007"]
    assert programs.calls == [f"{TOOL} --safe-mode --extra-system-data"]


@pytest.mark.parametrize(
    ("code", "words", "kept"),
    [("sys.exit('be root')", "be root", 0), (f"{WRITE}; sys.exit(2)", "Only part", 1)],
)
def test_a_report_that_fails_keeps_what_there_is(node, programs, code, words, kept):
    programs.add(TOOL, code)
    outcome = save_evidence(node.setup(), node.directory)
    assert (outcome.status, words in outcome.sentence) == (1, True)
    assert len(list((node.directory / "evidence").iterdir())) == kept


def test_only_the_named_boot_is_ended(node, programs):
    assert reboot(node.setup(), "aa-11").status == 69
    programs.add("reboot")
    assert reboot(node.setup(), "bb-22").status == 0
    assert programs.calls == []
    assert reboot(node.setup(), "AA11").status == 0
    programs.add("systemctl", "sys.exit('Access denied')")
    outcome = reboot(node.setup(), None)
    assert (outcome.status, "Access denied" in outcome.sentence) == (1, True)
    assert programs.calls == ["reboot", "systemctl reboot"]


def test_a_container_asks_its_host(node, programs):
    node.enter_container()
    programs.add("nsenter")
    assert reboot(node.setup(), "aa-11").status == 0
    assert programs.calls == ["nsenter --target=1 --mount --wd=. -- systemctl reboot"]


@pytest.mark.parametrize("arguments", [[], ["--boot-id", " "], ["--now", "--boot-id", ""]])
def test_a_reboot_must_name_its_boot(programs, arguments):
    programs.add("systemctl")
    result = CliRunner().invoke(build_app(["repair"]), ["repair", "reboot", *arguments])
    assert (type(result.exception), programs.calls) == (InputError, [])
