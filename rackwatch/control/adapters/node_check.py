"""Runs the site's check command on a node that may be ready for release."""

import os
import signal
import subprocess
import tempfile
import threading
import time
from contextlib import suppress

from rackwatch.core.settings.actions import Release

NODE_VARIABLE = "RACKWATCH_NODE"

_TAIL_BYTES = 300


def run_check(settings: Release, node: str, stop: threading.Event) -> str:
    """Why it failed, or nothing if it passed. No shell runs, and the name is never an argument."""
    if not settings.check:
        return "the site file no longer names a check"
    deadline = time.monotonic() + settings.check_timeout_s
    with tempfile.TemporaryFile() as output:
        try:
            process = subprocess.Popen(
                settings.check,
                cwd=settings.check_directory,
                env={**os.environ, NODE_VARIABLE: node},
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=subprocess.STDOUT,
                start_new_session=True,
            )
        except OSError as error:
            return f"cannot run {settings.check[0]}: {error.strerror}"
        while process.poll() is None:
            if stop.wait(0.1) or time.monotonic() > deadline:
                with suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
                process.wait()
                return f"it did not end within {settings.check_timeout_s:g} s on {node}"
        output.seek(max(0, output.seek(0, os.SEEK_END) - _TAIL_BYTES))
        said = " ".join(output.read().decode(errors="replace").split())
    return f"exit status {process.returncode} on {node}: {said}" if process.returncode else ""
