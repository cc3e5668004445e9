"""VictoriaMetrics, which is the peer, taking remote write and nothing else."""

import json
import re
import time
from contextlib import ExitStack, closing
from itertools import groupby, islice
from pathlib import Path

from benchmarks import remote_write, scrapes
from benchmarks.feeds import BareSeries, Feed, past_start_ms
from benchmarks.ledger import HOTTEST, HOTTEST_MS, Ledger, Result
from benchmarks.senders import Senders
from benchmarks.systems import System, scratch_directory, timed_ms, wait_until
from rackwatch.traces.simulator.workloads import Workload
from tests.services import INSTALLED

PROGRAM = INSTALLED / "victoria-metrics/victoria-metrics"  # `make bench` builds it.

_BACKFILL_S, _BACKFILL_REQUESTS = 60, 32


class VictoriaMetrics(System):
    name = "VictoriaMetrics"

    def __init__(
        self, workload: Workload, directory: Path, stack: ExitStack, program: Path | str = PROGRAM
    ) -> None:
        super().__init__(workload, directory, stack)
        flags = [f"-httpListenAddr={self.address}", f"-storageDataPath={directory}"]
        flags += ["-search.latencyOffset=0s", "-search.disableCache", "-loggerLevel=ERROR"]
        # By default it closes a connection after two minutes, or one if idle.
        flags += ["-http.connTimeout=24h", "-http.idleConnTimeout=24h"]
        self.launch([program, *flags], "/health")
        self.version = re.search(r'vm_app_version\{version="(.*?)"', self._metrics())[1]

    def settle(self) -> None:
        """Has it take in all that it was sent, and waits until it is quiet."""

        def quiet() -> bool:
            before_s = self.cpu_s()
            time.sleep(1)
            return self.cpu_s() - before_s < 0.05

        wait_until(quiet)
        self.call("/internal/force_flush")
        wait_until(quiet)

    def finish(self, feed: Feed, result: Result) -> None:
        self.settle()
        figures, checks = result.figures, result.checks
        figures |= {"cpu_s": self.cpu_s(), **self.memory()}
        checks["It stored every sample"] = self._rows() == feed.ledger.samples + feed.stale_markers
        if isinstance(feed.form, scrapes.Scrapes):
            checks["It has every metric's count and sum"] = self.has_scrapes(feed.ledger)

    def has_scrapes(self, ledger: Ledger) -> bool:
        return ledger.matches(self._totals(metric, ledger.latest_ms) for metric in scrapes.FIELDS)

    def ask(self, query: str, until_ms: int) -> list:
        reply = self.call("/api/v1/query", query=query, time=(until_ms + 1) / 1000)
        return json.loads(reply)["data"]["result"]

    def _totals(self, metric: str, until_ms: int) -> tuple[str, str, float, float]:
        queries = (f"sum({f}_over_time({scrapes.FIELDS[metric]}[1h]))" for f in ("count", "sum"))
        count, total = (float(self.ask(each, until_ms)[0]["value"][1]) for each in queries)
        return "gpu", metric, count, total / scrapes.SCALES.get(metric, 1)

    def inspect(self, ledger: Ledger, result: Result) -> None:
        """Times the queries, and measures its store once all is merged."""
        self.settle()
        hottest = f"topk({HOTTEST}, max_over_time(gpu_temperature_c[{HOTTEST_MS}ms]))"
        hour, at_ms = f'gpu_temperature_c{{device="{ledger.gpu}"}}[1h]', ledger.latest_ms
        result.answers["hottest"] = timed_ms(
            lambda: [float(each["value"][1]) for each in self.ask(hottest, at_ms)]
        )
        result.answers["hour"] = timed_ms(
            lambda: [float(value) for _, value in self.ask(hour, at_ms)[0]["values"]]
        )
        result.answers["nothing"] = timed_ms(lambda: self.ask(f"{hour} offset 1d", at_ms))
        self.call("/internal/force_merge")
        self.settle()
        wait_until(lambda: not self._total("vm_active_force_merges"))
        for figure, part in (("sample_bytes", "storage/"), ("other_bytes", "indexdb")):
            result.figures[figure] = self._total(f'vm_data_size_bytes{{type="{part}')
        result.checks["It stored every sample"] = self._rows() == ledger.samples

    def _rows(self) -> int:
        return self._total('vm_rows{type="storage/')

    def _total(self, prefix: str) -> int:
        found = re.findall(rf"^{re.escape(prefix)}\S* (\S+)$", self._metrics(), re.M)
        return round(sum(map(float, found)))

    def _metrics(self) -> str:
        return self.call("/metrics").decode()


def backfill(load: Workload, seconds: int) -> Result:
    """For size and queries, not for CPU: a minute of each series at a time is far quicker."""
    with ExitStack() as stack:
        peer = VictoriaMetrics(load, scratch_directory(stack), stack)
        ledger, result = Ledger(), Result(version=peer.version)
        senders = stack.enter_context(closing(Senders(peer, BareSeries())))
        stream = islice(load.seconds(past_start_ms(seconds)), seconds)
        encoder = remote_write.Encoder()
        while readings := [second.blocks for second in islice(stream, _BACKFILL_S)]:
            for _, alike in groupby(readings, key=lambda blocks: list(map(len, blocks))):
                senders.send(encoder.requests(list(alike), _BACKFILL_REQUESTS))
            for blocks in readings:
                ledger.add(blocks)
        senders.wait()
        peer.inspect(ledger, result)
    result.describe(ledger)
    return result
