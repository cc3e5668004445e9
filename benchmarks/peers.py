"""VictoriaMetrics and Prometheus, from Debian's packages, taking remote write and nothing else."""

import json
import re
import subprocess
import time
from contextlib import ExitStack, closing
from itertools import groupby, islice
from pathlib import Path

from benchmarks import remote_write
from benchmarks.ledger import HOTTEST, HOTTEST_MS, Ledger, Result
from benchmarks.senders import Senders
from benchmarks.systems import (
    System,
    memory_mb,
    request_count,
    scratch_directory,
    timed_ms,
    wait_until,
)
from rackwatch.core.times import now_ms
from rackwatch.traces.simulator.workloads import Second, Workload

CONNECTIONS = 4  # More would only make a peer's threads contend.

_BACKFILL_S, _BACKFILL_REQUESTS = 60, 32


class Peer(System):
    program: str
    write_path = "/api/v1/write"
    headers = remote_write.HEADERS

    def __init__(self, workload: Workload, directory: Path, stack: ExitStack) -> None:
        super().__init__(workload, directory, stack)
        self._encoder = remote_write.Encoder()
        self._start()

    def _start(self) -> None:
        raise NotImplementedError

    def _measure_disk(self) -> tuple[int, int, int]:
        """Once all is compacted: the samples, their bytes, and the bytes of the series' names."""
        raise NotImplementedError

    def bodies(self, second: Second, samples_per_request: int) -> list[bytes]:
        return self._encoder.requests([second.blocks], request_count(second, samples_per_request))

    def settle(self) -> None:
        """Waits for a quiet second."""

        def quiet() -> bool:
            before_s = self.cpu_s()
            time.sleep(1)
            return self.cpu_s() - before_s < 0.05

        wait_until(quiet)

    def finish(self, ledger: Ledger, result: Result) -> None:
        self.settle()
        figures = result.figures
        figures["cpu_s"], figures["peak_mb"] = self.cpu_s(), memory_mb(self.process.pid, "VmHWM")

        def ask(query: str) -> list:
            reply = self.call("/api/v1/query", query=query, time=(ledger.latest_ms + 1) / 1000)
            return json.loads(reply)["data"]["result"]

        hottest = f"topk({HOTTEST}, max_over_time(gpu_temperature_c[{HOTTEST_MS}ms]))"
        hour = f'gpu_temperature_c{{device="{ledger.gpu}"}}[1h]'
        result.answers["hottest"] = timed_ms(
            lambda: [float(each["value"][1]) for each in ask(hottest)]
        )
        result.answers["hour"] = timed_ms(
            lambda: [float(value) for _, value in ask(hour)[0]["values"]]
        )
        result.answers["nothing"] = timed_ms(lambda: ask(f"{hour} offset 1d"))
        stored, figures["sample_bytes"], figures["other_bytes"] = self._measure_disk()
        result.checks["It stored every sample"] = stored == ledger.samples


class VictoriaMetrics(Peer):
    name, program = "VictoriaMetrics", "victoria-metrics"

    def _start(self) -> None:
        # Debian's build does not know its own version.
        asking = ["dpkg-query", "--show", "--showformat=${Version}", self.program]
        self.version = subprocess.check_output(asking, text=True)
        flags = [f"-httpListenAddr={self.address}", f"-storageDataPath={self.directory}"]
        flags += ["-search.latencyOffset=0s", "-search.disableCache", "-loggerLevel=ERROR"]
        # By default it closes a connection after two minutes, or one if idle.
        flags += ["-http.connTimeout=24h", "-http.idleConnTimeout=24h"]
        self.launch([self.program, *flags], "/health")

    def settle(self) -> None:
        super().settle()
        self.call("/internal/force_flush")
        super().settle()

    def _measure_disk(self) -> tuple[int, int, int]:
        self.call("/internal/force_merge")
        super().settle()
        wait_until(lambda: not self._total("vm_active_force_merges"))
        samples = self._total('vm_rows{type="storage/')
        sizes = (self._total(f'vm_data_size_bytes{{type="{of}') for of in ("storage/", "indexdb"))
        return samples, *sizes

    def _total(self, prefix: str) -> int:
        found = re.findall(rf"^{re.escape(prefix)}\S* (\S+)$", self.call("/metrics").decode(), re.M)
        return round(sum(map(float, found)))


class Prometheus(Peer):
    name, program = "Prometheus", "prometheus"

    def _start(self) -> None:
        (config := self.directory / "empty.yml").touch()
        flags = [f"--web.listen-address={self.address}", f"--storage.tsdb.path={self.directory}"]
        flags += ["--web.enable-remote-write-receiver", "--web.enable-admin-api"]
        flags += [f"--config.file={config}", "--log.level=error"]
        flags += ["--web.read-timeout=24h"]  # By default it closes a connection idle for 5 minutes.
        self.launch([self.program, *flags], "/-/ready")
        self.version = json.loads(self.call("/api/v1/status/buildinfo"))["data"]["version"]

    def _measure_disk(self) -> tuple[int, int, int]:
        """A snapshot compacts the head into a block, which is how it would be kept."""
        self.call("/api/v1/admin/tsdb/snapshot", b"")
        blocks = self.directory / "snapshots"
        metas = (json.loads(path.read_text()) for path in blocks.glob("*/*/meta.json"))
        sizes = (
            sum(path.stat().st_size for path in blocks.glob(f"*/*/{pattern}"))
            for pattern in ("chunks/*", "index")
        )
        return sum(meta["stats"]["numSamples"] for meta in metas), *sizes


def backfill(shape: type[Peer], load: Workload, seconds: int) -> Result:
    """For size and queries, not for CPU: a minute of each series at a time is far quicker."""
    with ExitStack() as stack:
        peer, ledger, result = shape(load, scratch_directory(stack), stack), Ledger(), Result()
        senders = stack.enter_context(closing(Senders(peer, CONNECTIONS)))
        stream = islice(load.seconds((now_ms() // 60_000 - seconds // 60 - 2) * 60_000), seconds)
        encoder = remote_write.Encoder()
        while readings := [second.blocks for second in islice(stream, _BACKFILL_S)]:
            for _, alike in groupby(readings, key=lambda blocks: list(map(len, blocks))):
                senders.send(encoder.requests(list(alike), _BACKFILL_REQUESTS))
            for blocks in readings:
                ledger.add(blocks)
        senders.wait()
        peer.finish(ledger, result)
    result.conclude(ledger, seconds)
    return result
