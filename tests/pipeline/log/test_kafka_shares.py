"""Two writers and two detectors on one real broker. `benchmarks.scale_out` measures their CPU."""

from contextlib import ExitStack, closing

from rackwatch.core import frames
from rackwatch.core.settings.site import Site
from rackwatch.core.settings.storage import StoreSettings
from rackwatch.core.times import now_ms
from rackwatch.pipeline.log.kafka import KafkaLog
from rackwatch.pipeline.workers.detector import DetectorWorker
from rackwatch.pipeline.workers.telemetry_writer import TelemetryWriter
from tests.support.serving import eventually
from tests.support.stores import block, running_store

NODES = 400


def test_each_of_two_takes_about_half_the_samples_and_none_is_taken_twice(kafka, tmp_path):
    with ExitStack() as stack:
        log = stack.enter_context(closing(KafkaLog(kafka.settings(partitions=8))))
        store = stack.enter_context(running_store("embedded", tmp_path))
        writers = [TelemetryWriter(log, store, StoreSettings()) for _ in range(2)]
        detectors = [DetectorWorker(log, Site()) for _ in range(2)]
        workers = [stack.enter_context(closing(each)) for each in (*writers, *detectors)]

        def after_a_step(observe):
            for worker in workers:
                worker.step()
            return observe()

        def shares():
            return [[w.samples_stored for w in writers], [d.judged_rows for d in detectors]]

        def have_joined():
            return all(len(worker._reader.partitions()) == 4 for worker in workers)

        eventually(lambda: after_a_step(have_joined), timeout_s=240)
        readings = block(["power_w"], [(f"n{node}/gpu0", now_ms(), 1) for node in range(NODES)])
        log.append("telemetry", frames.encode(readings))
        eventually(lambda: min(map(sum, after_a_step(shares))) >= NODES, timeout_s=240)
        for pair in shares():
            assert sum(pair) == NODES
            assert max(pair) < 0.56 * NODES
        assert store.database.rows("SELECT count(), uniqExact(device) FROM gpu_samples") == [
            (NODES, NODES)
        ]
