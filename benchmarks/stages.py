"""Each stage's CPU time: the real workers in one thread, on a clock as fast as they are."""

import os
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

from benchmarks.faults import Faults
from benchmarks.feeds import past_start_ms
from benchmarks.ledger import Ledger, Moment, Result
from benchmarks.systems import Embedded, memory_mb, scratch_directory, wait_until
from rackwatch.core import frames
from rackwatch.core.decisions import decode_control
from rackwatch.core.findings import Finding
from rackwatch.core.records import Tick
from rackwatch.core.topology import Topology
from rackwatch.pipeline.allocator import keep_for_reuse
from rackwatch.pipeline.backpressure import Backpressure
from rackwatch.pipeline.ingest import Ingest
from rackwatch.pipeline.log.sqlite import SqliteLog
from rackwatch.pipeline.service import store_directory
from rackwatch.pipeline.store import Store, open_store
from rackwatch.pipeline.workers.detector import DetectorWorker
from rackwatch.pipeline.workers.telemetry_writer import TelemetryWriter
from rackwatch.traces.simulator.workloads import Workload

ENCODE = "Encode, on the nodes"
INGEST = "Ingest: cut, decode and check"
LOG = "Log: append"
DETECT = "Detectors: read, decode and judge"
WRITE = "Writer: read, decode, total and make rows"
ENGINE = "ClickHouse: inserts and merges"
SERVICE = (INGEST, LOG, DETECT, WRITE, ENGINE)


class _Meter:
    """ClickHouse works in threads of its own at any time. So every other stage is charged this
    thread's time, and the engine is charged whatever else the process used."""

    def __init__(self) -> None:
        self._began_s = time.process_time()
        self._cpu_s: Counter[str] = Counter()

    @contextmanager
    def charge(self, stage: str) -> Iterator[None]:
        began_s, inner_s = time.thread_time(), self._cpu_s.total()
        yield
        self._cpu_s[stage] += time.thread_time() - began_s - (self._cpu_s.total() - inner_s)

    def service_s(self) -> float:
        totals = self.totals()
        return sum(totals.get(stage, 0) for stage in SERVICE)

    def totals(self) -> dict[str, float]:
        rest_s = time.process_time() - self._began_s - self._cpu_s.total()
        return {**self._cpu_s, ENGINE: self._cpu_s[ENGINE] + rest_s}


def measure(workload: Workload, seconds: int) -> Result:
    """Give it a process of its own, since it reports the process's peak memory."""
    keep_for_reuse()
    with ExitStack() as stack:
        directory = scratch_directory(stack)
        ledger = Ledger()
        result = _run(workload, seconds, directory, ledger)
        Embedded(workload, directory, stack).inspect(ledger, result)
    result.describe(ledger)
    return result


def _roll_up_hours(store: Store) -> float:
    """As a writer does some minutes after an hour has ended. Gives the CPU time."""
    began_s = time.process_time()
    store.roll_up_hours()
    _wait_for_merges(store)
    return time.process_time() - began_s


def _wait_for_merges(store: Store) -> None:
    wait_until(lambda: not store.database.rows("SELECT 1 FROM system.merges"))


def _run(workload: Workload, seconds: int, directory: Path, ledger: Ledger) -> Result:
    site = workload.site
    time_ms = past_start_ms(seconds)
    with (
        closing(SqliteLog(directory / "stages-log")) as log,
        closing(open_store(site.store, store_directory(directory))) as store,
    ):
        store.write([])  # Loads libraries, which is no part of the measurement.
        topology = Topology(site)
        ingest = Ingest(log, lambda: topology, Backpressure(lambda: 0))
        writer = TelemetryWriter(log, store, site.store, lambda: time_ms)
        detector = DetectorWorker(log, site, lambda: time_ms / 1000)
        stream, meter = workload.seconds(time_ms), _Meter()
        store.database.insert = meter.charge(ENGINE)(store.database.insert)
        timeline = []
        for at_s in range(seconds):
            with meter.charge("Simulate"):
                second = next(stream)
                ledger.add(second.blocks)
            with meter.charge(ENCODE):
                body = b"".join(frame for _, frame in second.frames)
            with meter.charge(INGEST):
                checked = ingest.check(frames.cut(body))
            time_ms = second.time_ms + 1000
            with meter.charge(LOG):
                ingest.keep([checked])
                log.broadcast("telemetry", frames.encode_record(Tick(time_ms)))
            while detector.lag():
                with meter.charge(DETECT):
                    detector.step()
                with meter.charge(WRITE):
                    writer.step()
            timeline.append(Moment(at_s, meter.service_s(), memory_mb(os.getpid(), "VmRSS"), 0))
        with meter.charge(WRITE):
            writer.close()
        _wait_for_merges(store)
        figures = {stage: cpu_s / ledger.samples for stage, cpu_s in meter.totals().items()}
        figures["all"] = sum(figures[stage] for stage in SERVICE)
        figures["peak_mb"] = memory_mb(os.getpid(), "VmHWM")
        figures["hourly_cpu_s"] = _roll_up_hours(store)
        checks = ledger.check(store) | ledger.check_hours(store)
        control, verdicts = log.reader("control", "controller"), []
        while polled := control.poll(0):
            verdicts += (decode_control(each.value) for part in polled.values() for each in part)
    checks["No row was too late for the detectors"] = detector.late_rows == 0
    found = ((each.kind, each.target) for each in verdicts if isinstance(each, Finding))
    checks |= Faults(workload, seconds).check_findings(found)
    return Result(figures, checks, timeline=timeline)
