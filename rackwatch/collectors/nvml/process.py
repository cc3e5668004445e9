"""The agent's end of the worker process."""

import json
import os
import select
import subprocess
import sys
import time
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import IO, Any

from rackwatch.collectors.state import try_lock
from rackwatch.core.errors import UnavailableError

START_DEADLINES = 6  # Without persistence mode, starting wakes each GPU in turn.
_GRACE_S = 1
_REPLY_S = 10  # On top of what the worker may spend waiting for the driver.


class HungError(UnavailableError):
    """The error for a call that the driver holds and will not give back."""


class Worker:
    """The agent's handle on the process that calls NVML.

    There is at most one process, even across restarts of the agent, since it holds `lock_file`.
    """

    def __init__(self, lock_file: Path | None, stderr: IO[bytes] | None = None) -> None:
        self._lock_file, self._stderr = lock_file, stderr
        self._process: subprocess.Popen[bytes] | None = None

    def start(self) -> None:
        self.stop()
        with ExitStack() as stack:
            lock = self._lock_file and try_lock(self._lock_file, wait_s=2 * _GRACE_S)
            if self._process or (self._lock_file and not lock):
                raise HungError("an earlier reader is stuck in the driver and cannot be killed")
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", f"{__package__}.worker"],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=self._stderr,
                bufsize=0,
                pass_fds=[stack.enter_context(lock).fileno()] if lock else [],
                start_new_session=True,  # Ctrl-C is for the agent, which then stops this gently.
            )

    def ask(self, slow: bool, patience_s: float) -> dict[str, Any]:
        assert self._process and self._process.stdin and self._process.stdout
        pipe, reply = self._process.stdout.fileno(), b""
        with suppress(BrokenPipeError):  # Reading says so.
            self._process.stdin.write(json.dumps([slow, patience_s]).encode() + b"\n")
        deadline = time.monotonic() + patience_s + _REPLY_S
        ready = select.poll()
        ready.register(pipe, select.POLLIN)
        while not reply.endswith(b"\n"):
            if not ready.poll(max(0, deadline - time.monotonic()) * 1000):
                raise HungError("the process that reads the driver has stopped answering")
            if not (more := os.read(pipe, 2**16)):
                raise UnavailableError("the process that reads the driver died; see the log above")
            reply += more
        answer: dict[str, Any] = json.loads(reply)
        return answer

    def stop(self) -> None:
        """Gently first: killing a client in the middle of a call has been seen to freeze a GPU."""
        if (process := self._process) is None:
            return
        assert process.stdin and process.stdout
        process.stdout.close()
        for step in (process.stdin.close, process.terminate, process.kill):
            step()
            with suppress(subprocess.TimeoutExpired):
                process.wait(_GRACE_S)
                self._process = None
                return
