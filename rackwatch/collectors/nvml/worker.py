"""Answers each line on standard input with one reading, as a line of JSON.

The main thread never calls the driver, so it can say which calls are stuck, and it ends when the
agent does. A request is `[slow, patience_s]`: whether to read everything, and how long to wait.
"""

import json
import os
import re
import sys
import threading
import time
import warnings
from collections import deque
from collections.abc import Callable
from functools import partial
from queue import Empty, SimpleQueue
from typing import Any

import pynvml as nv

from rackwatch.collectors.nvml.card import Card, Xids

_HAND_OVER_S = 0.05
_NOT_INSTALLED = (nv.NVML_ERROR_LIBRARY_NOT_FOUND, nv.NVML_ERROR_DRIVER_NOT_LOADED)
_FORBIDDEN = nv.NVML_ERROR_NO_PERMISSION  # It says nothing of the GPUs, only of this user.

Reading = dict[str, Any]


class Crew:
    """A pool of threads for tasks that may stall.

    It runs tasks in turn on one thread, which is cheapest, and adds threads only when one stalls.

    A task that is still running is not started again, so there is at most a thread for each.
    """

    def __init__(self) -> None:
        self._tasks: deque[tuple[str, Callable[[], Reading]]] = deque()
        self._calls: SimpleQueue[None] = SimpleQueue()
        self._rests: SimpleQueue[None] = SimpleQueue()
        self._idle = 0
        self._asked_at: dict[str, float] = {}
        self._finished: deque[tuple[str, Reading]] = deque()

    def run(
        self, tasks: dict[str, Callable[[], Reading]], patience_s: float
    ) -> tuple[dict[str, Reading], dict[str, float]]:
        """What has finished since the last run, and how long each of the rest has taken."""
        now = time.monotonic()
        results: dict[str, Reading] = {}
        self._gather(results)
        # One that finished late sits this run out, or its result would be overwritten.
        fresh = {k: task for k, task in tasks.items() if k not in self._asked_at | results}
        self._asked_at |= dict.fromkeys(fresh, now)
        self._tasks.extend(fresh.items())
        while self._tasks or (fresh.keys() - results and time.monotonic() < now + patience_s):
            if self._tasks:
                self._call_one_more()
            try:
                self._rests.get(timeout=_HAND_OVER_S)
                self._idle += 1
            except Empty:
                pass
            self._gather(results)
        return results, {name: time.monotonic() - at for name, at in self._asked_at.items()}

    def _gather(self, results: dict[str, Reading]) -> None:
        while not self._rests.empty():
            self._rests.get()
            self._idle += 1
        while self._finished:
            name, results[name] = self._finished.popleft()
            del self._asked_at[name]

    def _call_one_more(self) -> None:
        if not self._calls.empty():
            return  # The last one called has not had the CPU yet.
        if self._idle:
            self._idle -= 1
        else:
            threading.Thread(target=self._work, daemon=True).start()
        self._calls.put(None)

    def _work(self) -> None:
        while True:
            self._calls.get()
            while True:
                try:
                    name, task = self._tasks.popleft()
                except IndexError:
                    break
                self._finished.append((name, task()))
            self._rests.put(None)


class Driver:
    """The worker process's connection to NVML, with a reader for each GPU and one for Xids."""

    def __init__(self) -> None:
        self.readers: dict[str, Callable[[bool], Reading]] = {}

    def start(self) -> Reading:
        try:
            nv.nvmlInit()
            version, count = nv.nvmlSystemGetDriverVersion(), nv.nvmlDeviceGetCount()
        except nv.NVMLError as error:
            absent, forbidden = error.value in _NOT_INSTALLED, error.value == _FORBIDDEN
            return {"error": str(error), "absent": absent, "forbidden": forbidden}
        if not count:
            return {"error": "The driver lists no GPU", "absent": True, "forbidden": False}
        numbers, xids = tuple(map(int, re.findall("[0-9]+", version))), Xids()
        cards = {str(index): Card(index, numbers, xids).read for index in range(count)}
        self.readers = {**cards, "xids": xids.read}
        return {"driver": version}

    def stop(self) -> Reading:
        if self.readers:
            nv.nvmlShutdown()
        return {}


def _die(failure: threading.ExceptHookArgs) -> None:
    """A task that raised would otherwise look like a hung GPU."""
    threading.__excepthook__(failure)
    os._exit(1)


def main() -> None:
    warnings.simplefilter("ignore", DeprecationWarning)  # Older drivers need the older calls.
    threading.excepthook = _die
    replies = os.dup(1)
    os.dup2(2, 1)  # The library prints some of its complaints.
    crew, driver, stuck = Crew(), Driver(), dict[str, float]()
    for line in sys.stdin:
        slow, patience_s = json.loads(line)
        tasks: dict[str, Callable[[], Reading]] = {
            name: partial(read, slow) for name, read in driver.readers.items()
        }
        results, stuck = crew.run(tasks or {"start": driver.start}, patience_s)
        try:
            with open(replies, "w", closefd=False) as output:
                output.write(json.dumps({"results": results, "stuck_s": stuck}) + "\n")
        except BrokenPipeError:
            break
    if not stuck:
        crew.run({"stop": driver.stop}, 1)
    os._exit(0)


if __name__ == "__main__":
    main()
