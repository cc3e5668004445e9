"""Runs other people's programs, which are found through PATH alone and may hang in the driver."""

import os
import shutil
import signal
import subprocess
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import IO, NamedTuple

from rackwatch.collectors.upkeep.outcome import one_line

_CANNOT_START, _NOT_FOUND = 126, 127  # As a shell and nsenter have them.
_GRACE_S = 5
_MOST_BYTES = 2**24


class Ran(NamedTuple):
    """How a program ended, and what it printed."""

    status: int | None  # None if it ran out of time; negative for a signal.
    stdout: str = ""
    stderr: str = ""

    @property
    def is_missing(self) -> bool:
        return self.status == _NOT_FOUND

    @property
    def ending(self) -> str:
        if self.status is None:
            return "did not end in time"
        if self.status < 0:
            return f"was killed by signal {-self.status}"
        return f"exited with status {self.status}"

    @property
    def account(self) -> str:
        said = one_line(f"{self.stderr} {self.stdout}")[:300]
        return f"{self.ending}: {said}" if said else self.ending


def scratch_file() -> IO[bytes]:
    """For a child's output. One that is stuck would hold a pipe, and so an SSH session, open."""
    return os.fdopen(os.memfd_create("output"), "w+b")


def text_of(file: IO[bytes]) -> str:
    return os.pread(file.fileno(), _MOST_BYTES, 0).decode(errors="replace")


def on_the_host(command: Sequence[str], proc: Path) -> list[str]:
    """The command as it must be run from here, which may be a container with the host's PIDs."""
    try:
        is_apart = (proc / "1/ns/mnt").readlink() != (proc / "self/ns/mnt").readlink()
    except OSError:  # Only a privileged process may look, and only such a one could enter.
        is_apart = False
    if is_apart and shutil.which("nsenter"):
        return ["nsenter", "--target=1", "--mount", "--wd=.", "--", *command]
    return list(command)


def here_or_on_the_host(command: Sequence[str], proc: Path) -> list[str]:
    return list(command) if shutil.which(command[0]) else on_the_host(command, proc)


def run(command: Sequence[str], limit_s: float, cwd: Path | None = None) -> Ran:
    with scratch_file() as stdout, scratch_file() as stderr:
        try:
            child = subprocess.Popen(
                command,
                stdin=subprocess.DEVNULL,
                stdout=stdout,
                stderr=stderr,
                cwd=cwd,
                start_new_session=True,
            )
        except OSError as error:
            status = _NOT_FOUND if isinstance(error, FileNotFoundError) else _CANNOT_START
            return Ran(status, stderr=f"{command[0]}: {error.strerror}")
        try:
            ended: int | None = child.wait(limit_s)
        except subprocess.TimeoutExpired:
            ended = None
        finally:
            _stop(child)
        return Ran(ended, text_of(stdout), text_of(stderr))


def _stop(child: subprocess.Popen[bytes]) -> None:
    """Gently first: dcgmi then stops its load, and killing a client can freeze a GPU."""
    if child.poll() is None:
        for number in (signal.SIGTERM, signal.SIGKILL):
            with suppress(ProcessLookupError, subprocess.TimeoutExpired):
                os.killpg(child.pid, number)
                child.wait(_GRACE_S)
