"""Runs a program on the controller's host, and tells from its exit status how a task ended."""

import os
import signal
import subprocess
import tempfile
import threading
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Literal

from rackwatch.control.adapters.protocols import Ending, Result, Task
from rackwatch.core.repairs import EXIT_NO_WAY, EXIT_NOT_RUN

MAX_OUTPUT_BYTES = 2**20
DETAIL_LENGTH = 300
ENDINGS: dict[int, Ending] = {0: "done", EXIT_NO_WAY: "no_way", EXIT_NOT_RUN: "not_run"}

_EXIT_SSH_LOST = 255  # As when a node goes down.
_GRACE_S = 2

# Why a program has no exit status: it cannot have started, it may have, or it was ended.
Mishap = Literal["unstarted", "lost", "overdue"]


@dataclass(frozen=True, slots=True)
class Exit:
    """How a program ended, here or on a node, and the end of what it printed."""

    status: int | Mishap
    stdout: str = ""
    stderr: str = ""  # Or the way's own account of a mishap.


def run_program(
    command: Sequence[str],
    directory: Path,
    environment: Mapping[str, str],
    task: Task,
    stop: threading.Event,
    warning: signal.Signals = signal.SIGTERM,
) -> Exit:
    """No shell runs. One that is to be ended gets the `warning`, and soon after is killed."""
    deadline = time.monotonic() + task.timeout_s
    with tempfile.TemporaryFile() as stdout, tempfile.TemporaryFile() as stderr:
        try:
            process = subprocess.Popen(
                command,
                cwd=directory,
                env=environment,
                stdin=subprocess.DEVNULL,
                stdout=stdout,
                stderr=stderr,
                start_new_session=True,
            )
        except OSError as error:
            return Exit("unstarted", stderr=f"cannot run {command[0]}: {error.strerror}")
        while process.poll() is None:
            if stop.wait(0.1) or time.monotonic() > deadline:
                _end(process, warning)
                return Exit("overdue", _tail(stdout), _tail(stderr))
        return Exit(process.returncode, _tail(stdout), _tail(stderr))


def _end(process: subprocess.Popen[bytes], warning: signal.Signals) -> None:
    with suppress(ProcessLookupError, subprocess.TimeoutExpired):
        os.killpg(process.pid, warning)
        process.wait(_GRACE_S)
    with suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)
    process.wait()


def _tail(output: IO[bytes]) -> str:
    output.seek(max(0, output.seek(0, os.SEEK_END) - MAX_OUTPUT_BYTES))
    return output.read().decode(errors="replace")


def naming(task: Task) -> dict[str, str]:
    """The environment of a site's own command."""
    return os.environ | {
        "RACKWATCH_NODE": task.scheduler_name,
        "RACKWATCH_SCHEDULER": task.scheduler,
        "RACKWATCH_DEVICES": " ".join(task.devices),
    }


def overdue(task: Task, output: str) -> Result:
    detail = f"it did not end within {task.timeout_s:g} s on {task.scheduler_name}"
    return Result("unknown", detail, output)


def run_site_command(
    command: Sequence[str], directory: Path, task: Task, stop: threading.Event
) -> Result:
    """No name is ever an argument."""
    ended = run_program(command, directory, naming(task), task, stop)
    status, printed = ended.status, ended.stdout + ended.stderr
    if isinstance(status, str):
        return overdue(task, printed) if status == "overdue" else Result("not_run", printed)
    said = " ".join(printed[-DETAIL_LENGTH:].split())
    blame = f"exit status {status} on {task.scheduler_name}: {said}".rstrip(": ")
    ending = ENDINGS.get(status, "unknown" if status == _EXIT_SSH_LOST else "failed")
    return Result(ending, blame if status else said, printed)
