import logging

from rackwatch.core.errors import UnavailableError
from rackwatch.pipeline.workers.runner import Runner


class Scripted:
    """Each step raises the script's next entry."""

    closed = False

    def __init__(self, *script):
        self.script = list(script)

    def step(self):
        if error := self.script.pop(0):
            raise error

    def close(self):
        self.closed = True


def test_an_outage_is_logged_once_and_a_bug_ends_the_worker(caplog):
    caplog.set_level(logging.INFO, "rackwatch")
    bug, failures = KeyError("bug"), []
    worker = Scripted(UnavailableError("down"), UnavailableError("still down"), None, bug)
    runner = Runner("writer", lambda: worker, failures.append)
    runner.start()
    assert runner.join(30)
    assert (failures, worker.closed) == ([bug], True)
    assert caplog.messages == [
        *("writer is waiting: down", "writer is working again", "writer failed")
    ]


def test_stopping_in_an_outage_is_no_failure():
    failures = []

    def make():
        runner.stop()
        raise UnavailableError("down")

    runner = Runner("writer", make, failures.append)
    runner.start()
    assert runner.join(30)
    assert (failures, runner.trouble) == ([], "down")
