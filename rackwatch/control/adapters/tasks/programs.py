"""Runs a program on the controller's host, and tells from its exit status how a task ended."""

import os
import signal
import subprocess
import tempfile
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from rackwatch.control.adapters.protocols import Ending, Result, Task
from rackwatch.core.repairs import EXIT_NO_WAY, EXIT_NOT_RUN

_MAX_OUTPUT_BYTES = 2**20
_DETAIL_LENGTH = 300
# 255 is ssh's, for a connection that was lost, as it is when a node goes down.
_ENDINGS: dict[int, Ending] = {
    0: "done",
    EXIT_NO_WAY: "no_way",
    EXIT_NOT_RUN: "not_run",
    255: "unknown",
}


def run_site_command(
    command: Sequence[str], directory: Path, task: Task, stop: threading.Event
) -> Result:
    """No shell runs, and no name is ever an argument."""
    deadline, node = time.monotonic() + task.timeout_s, task.scheduler_name
    names = {"RACKWATCH_NODE": node, "RACKWATCH_DEVICES": " ".join(task.devices)}
    with tempfile.TemporaryFile() as output:
        try:
            process = subprocess.Popen(
                command,
                cwd=directory,
                env=os.environ | names,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=subprocess.STDOUT,
                start_new_session=True,
            )
        except OSError as error:
            return Result("not_run", f"cannot run {command[0]}: {error.strerror}")
        while process.poll() is None:
            if stop.wait(0.1) or time.monotonic() > deadline:
                with suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
                process.wait()
                return Result("unknown", f"it did not end within {task.timeout_s:g} s on {node}")
        output.seek(max(0, output.seek(0, os.SEEK_END) - _MAX_OUTPUT_BYTES))
        printed = output.read().decode(errors="replace")
    status, said = process.returncode, " ".join(printed[-_DETAIL_LENGTH:].split())
    detail = f"exit status {status} on {node}: {said}".rstrip(": ") if status else said
    return Result(_ENDINGS.get(status, "failed"), detail, printed)
