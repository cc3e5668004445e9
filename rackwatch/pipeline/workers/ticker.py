"""Writes the clock into the telemetry log, so that detectors notice silence."""

import time

from rackwatch.core.frames import encode_record
from rackwatch.core.records import Tick
from rackwatch.core.times import now_ms
from rackwatch.pipeline.log.protocol import Log
from rackwatch.pipeline.workers.runner import PeriodicWorker


class Ticker(PeriodicWorker):
    """The worker that writes a tick into every partition each second.

    A log that refuses telemetry refuses ticks too, so our outage is no node's silence.
    """

    def __init__(self, log: Log) -> None:
        self._log = log
        self._second = now_ms() // 1000

    def step(self) -> None:
        time_ms = now_ms()
        if time_ms // 1000 == self._second:
            time.sleep(min(500, 1000 - time_ms % 1000) / 1000)
        else:
            self._log.broadcast("telemetry", encode_record(Tick(time_ms)))
            self._second = time_ms // 1000
