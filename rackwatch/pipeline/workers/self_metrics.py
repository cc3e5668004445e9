"""Stores this process's lags and rates, for the pipeline dashboard.

They go straight to the store: in the log they would wait behind the very backlog that they report.
"""

import logging
import os
import socket
import time
from collections.abc import Callable, Mapping
from typing import Any

from rackwatch.core.clock import service_ms
from rackwatch.core.errors import InputError
from rackwatch.pipeline.store import Store, self_metrics
from rackwatch.pipeline.workers.runner import PeriodicWorker

logger = logging.getLogger(__name__)

EVERY_MS = 15_000

Status = Mapping[str, Any]


class SelfMetrics(PeriodicWorker):
    """The worker that stores this process's lags and rates.

    If the store's settings are unusable here, it says so once and does no more.
    """

    def __init__(
        self,
        status: Callable[[], Status],
        store: Callable[[], Store],
        clock: Callable[[], int] = service_ms,
    ) -> None:
        self._status, self._store, self._clock = status, store, clock
        self._process = f"{socket.gethostname()}:{os.getpid()}"
        self._last_ms = clock()
        self._counts: Mapping[str, int] = {}
        self._refused = False

    def step(self) -> None:
        time_ms = self._clock()
        self._last_ms = min(self._last_ms, time_ms)  # The clock may have been set back.
        if self._refused or time_ms - self._last_ms < EVERY_MS:
            time.sleep(0.25)
            return
        status = self._status()
        rows = self._rows(status, (time_ms - self._last_ms) / 1000)
        self._last_ms, self._counts = time_ms, status["counters"]
        try:
            self_metrics.write(self._store().database, time_ms, self._process, rows)
        except InputError as error:  # A detector or controller needs no login to do its work.
            logger.warning("this process will be missing from the pipeline dashboard: %s", error)
            self._refused = True

    def _rows(self, status: Status, elapsed_s: float) -> list[self_metrics.Row]:
        rows = [
            ("", f"{name}_per_s", (count - self._counts.get(name, 0)) / elapsed_s)
            for name, count in status["counters"].items()
        ]
        for name, worker in status["workers"].items():
            rows.append((name, "up", float(worker["lag"] is not None and not worker["trouble"])))
            if worker["lag"] is not None:
                rows.append((name, "lag_records", worker["lag"]))
        return rows
