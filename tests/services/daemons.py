"""Processes that a fixture starts, waits for and ends."""

import os
import shutil
import subprocess

import httpx

from tests.services import require
from tests.support.serving import eventually


def program(name):
    return require(shutil.which(name, path=f"{os.environ['PATH']}:/usr/sbin"), name)


def answers(http, path):
    try:
        return http.get(path).is_success
    except httpx.TransportError:
        return False


class Daemons:
    """A `with` block calls `start`, and at its end kills what that launched, last first."""

    def __init__(self, directory):
        self.directory = directory
        self.processes = {}

    def __enter__(self):
        try:
            self.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        for name in reversed(list(self.processes)):
            self.kill(name)

    def launch(self, name, *command, env=None):
        with (self.directory / f"{name}.log").open("ab") as output:
            self.processes[name] = subprocess.Popen(
                command, stdin=subprocess.DEVNULL, stdout=output, stderr=output, env=env
            )

    def kill(self, name):
        process = self.processes.pop(name)
        process.kill()
        process.wait()

    def wait_until(self, check):
        """Fails at once, with its log, if a process has ended."""

        def ready():
            for name, process in self.processes.items():
                assert process.poll() is None, (self.directory / f"{name}.log").read_text()[-4000:]
            return check()

        return eventually(ready, timeout_s=300)
