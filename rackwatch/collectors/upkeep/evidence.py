"""Saves NVIDIA's bug report, which a reset or a reboot would leave with little to say."""

import os
import shutil
import tempfile
import time
from pathlib import Path

from rackwatch.collectors.setup import Setup
from rackwatch.collectors.state import as_owner
from rackwatch.collectors.upkeep.outcome import EXIT_FAILED, Outcome
from rackwatch.collectors.upkeep.programs import here_or_on_the_host, run
from rackwatch.core.repairs import EXIT_NO_WAY

_TOOL = "nvidia-bug-report.sh"
_PREFIX = "nvidia-bug-report"
_LIMIT_S = 300.0
_KEPT = 5


def save_evidence(setup: Setup, directory: Path) -> Outcome:
    # Safe mode leaves out the queries that hang on a broken GPU.
    command = here_or_on_the_host([_TOOL, "--safe-mode", "--extra-system-data"], setup.proc)
    nothing = f"No evidence was saved on {setup.node}"
    if not shutil.which(command[0]):
        return Outcome(EXIT_NO_WAY, f"{nothing}: {_TOOL} is not installed")
    folder = directory.absolute() / "evidence"
    try:
        with as_owner(folder):
            folder.mkdir(parents=True, exist_ok=True)
        # Root runs nothing in another user's folder. In a container, ours may be the only one.
        place = folder if folder.stat().st_uid == os.geteuid() else None
        with tempfile.TemporaryDirectory(dir=place, ignore_cleanup_errors=True) as work:
            ran = run(command, _LIMIT_S, Path(work))
            written = [each for each in Path(work).glob(f"{_PREFIX}*") if each.stat().st_size]
            path = _keep(max(written), folder) if written else None
    except OSError as error:
        return Outcome(EXIT_FAILED, f"{nothing}: {error}")
    if not path and ran.is_missing:
        return Outcome(EXIT_NO_WAY, f"{nothing}: {_TOOL} is not installed")
    if not path:
        return Outcome(EXIT_FAILED, f"{nothing}: {_TOOL} wrote no report, and {ran.account}")
    if ran.status != 0:
        part = f"Only part of NVIDIA's bug report is on {setup.node} at {path}"
        return Outcome(EXIT_FAILED, f"{part}: {_TOOL} {ran.ending}")
    return Outcome(0, f"NVIDIA's bug report is saved on {setup.node} at {path}")


def _keep(report: Path, folder: Path) -> Path:
    stamp = time.strftime("%Y%m%dT%H%M%SZ", time.gmtime())
    path = folder / f"{_PREFIX}-{stamp}{''.join(report.suffixes)}"
    with report.open("rb") as source, as_owner(folder):
        # Older ones go first, to make room, and so that a wrong clock cannot cost the new one.
        for old in sorted(folder.glob(f"{_PREFIX}-*"), reverse=True)[_KEPT - 1 :]:
            old.unlink()
        path.touch(0o600)  # It holds the system's logs.
        with path.open("wb") as copy:
            shutil.copyfileobj(source, copy)
            copy.flush()
            os.fsync(copy.fileno())  # A power cycle may come next.
    return path
