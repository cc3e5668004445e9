"""`kill -9` of a writer in the middle of its work, on the real log and store."""

import subprocess
import sys
import time
from contextlib import closing
from itertools import count

from rackwatch.core import frames
from rackwatch.core.settings.storage import StoreSettings
from rackwatch.pipeline.log.sqlite import SqliteLog
from rackwatch.pipeline.store import open_store
from rackwatch.pipeline.workers.telemetry_writer import TelemetryWriter
from tests.support.stores import HOUR, T0, block, expected_rollups, samples, stored_rollups

# Its clock runs fast and it takes little at a time, so that it is always storing or rolling up.
WRITER = f"""
import itertools, pathlib, sys
from rackwatch.core.settings.storage import StoreSettings
from rackwatch.pipeline import store
from rackwatch.pipeline.log import sqlite
from rackwatch.pipeline.workers.telemetry_writer import TelemetryWriter

sqlite.POLL_BYTES = 1
directory, settings = pathlib.Path(sys.argv[1]), StoreSettings()
log, opened = sqlite.SqliteLog(directory / "log"), store.open_store(settings, directory)
worker = TelemetryWriter(log, opened, settings, itertools.count({T0}, 3000).__next__)
while True:
    worker.step()
    print(worker.samples_stored, flush=True)
"""


def test_every_acknowledged_sample_is_stored_exactly_once(tmp_path):
    sent = [
        block(["power_w", "x"], [(f"n1/gpu{g}", T0 - HOUR + i * 9000, i, g) for g in range(4)])
        for i in range(40)
    ]
    with closing(SqliteLog(tmp_path / "log")) as log:
        for each in sent:
            log.append("telemetry", list(frames.encode(each)))
    for steps, delay_s in [(2, 0.01), (9, 0.04)]:
        command = [sys.executable, "-c", WRITER, tmp_path]
        with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
            try:
                counts = [int(process.stdout.readline()) for _ in range(steps)]
                time.sleep(delay_s)
            finally:
                process.kill()
        assert 0 < counts[-1] < len(samples(sent))
    with (
        closing(SqliteLog(tmp_path / "log")) as log,
        closing(open_store(StoreSettings(), tmp_path)) as store,
    ):
        with closing(
            TelemetryWriter(log, store, StoreSettings(), count(T0, 3000).__next__)
        ) as writer:
            while writer.lag():
                writer.step()
        assert samples(store.history(0, T0)) == samples(sent)
        assert stored_rollups(store) == expected_rollups(sent)
