"""Writes the clock into the telemetry log, so that detectors notice silence."""

import time

from rackwatch.core.clock import service_ms
from rackwatch.core.frames import encode_record
from rackwatch.core.records import Tick
from rackwatch.pipeline.log.protocol import Log
from rackwatch.pipeline.workers.runner import PeriodicWorker


class Ticker(PeriodicWorker):
    """The worker that writes a tick into every partition each second.

    A log that refuses telemetry refuses ticks too, so our outage is no node's silence.
    """

    def __init__(self, log: Log) -> None:
        self._log = log
        self._second = service_ms() // 1000

    def step(self) -> None:
        time_ms = service_ms()
        if time_ms // 1000 == self._second:
            time.sleep(min(500, 1000 - time_ms % 1000) / 1000)
        else:
            self._log.broadcast("telemetry", encode_record(Tick(time_ms)))
            self._second = time_ms // 1000
