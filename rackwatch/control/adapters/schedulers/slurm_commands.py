"""Slurm's own programs, run so that the caller's environment cannot change what they do."""

import os
import re
import subprocess

from rackwatch.control.adapters.protocols import Refused, TryLater
from rackwatch.core.settings.scheduler import SlurmSettings

NOT_FOUND = re.compile(r"^Node \S+ not found$", re.M)  # It exits with 1, and lists the others.

_FINAL = re.compile(r"Invalid user id|Access/permission denied")
# These would change what a command prints, or which jobs or cluster it acts on.
_UNWANTED = ("SCONTROL_", "SCANCEL_", "SQUEUE_", "SRUN_", "SLURM_")
_WANTED = ("SLURM_CONF", "SLURM_JWT", "SLURM_SACK_")  # These say how to reach the cluster.


def path_of(program: str, settings: SlurmSettings) -> str:
    return str(settings.bin_dir / program) if settings.bin_dir else program


def environment(settings: SlurmSettings) -> dict[str, str]:
    kept = {
        name: value
        for name, value in os.environ.items()
        if name.startswith(_WANTED) or not name.startswith(_UNWANTED)
    }
    kept["SLURM_TIME_FORMAT"] = "%s"  # By default times are local, and name no zone.
    if settings.conf_file:
        kept["SLURM_CONF"] = str(settings.conf_file)
    return kept


def run(settings: SlurmSettings, program: str, *arguments: str, least_s: float = 0) -> str:
    """What it printed. `least_s` lengthens its time."""
    path, timeout_s = path_of(program, settings), max(settings.timeout_s, least_s)
    try:
        done = subprocess.run(
            [path, *arguments],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            encoding="utf-8",
            errors="replace",
            env=environment(settings),
            timeout=timeout_s,
        )
    except subprocess.TimeoutExpired:
        raise TryLater(f"{program} did not finish within {timeout_s:g} s") from None
    except OSError as error:
        raise TryLater(f"{path}: {error.strerror}; check `scheduler.bin_dir`") from None
    if done.returncode == 0 or ("node" in arguments and NOT_FOUND.search(done.stdout)):
        return done.stdout
    said = " ".join((done.stderr or done.stdout).split())[-300:]
    if _FINAL.search(said):
        raise Refused(f"{program}: {said}; run as root, as SlurmUser or as a Slurm admin")
    raise TryLater(f"{program} exited with {done.returncode}: {said}")
