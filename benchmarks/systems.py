"""What a benchmark needs of a server, and Rackwatch as one: embedded, or through Kafka."""

import http.client
import json
import logging
import math
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack, closing
from importlib.metadata import version
from pathlib import Path
from urllib.parse import urlencode

from benchmarks.faults import Faults
from benchmarks.feeds import Feed
from benchmarks.ledger import HOTTEST, HOTTEST_MS, Ledger, Result, merges_per_row, stored_bytes
from rackwatch.core.times import now_ms, to_iso
from rackwatch.pipeline.service import store_directory
from rackwatch.pipeline.store import Store, open_store
from rackwatch.traces.simulator.workloads import Workload
from tests.services import free_ports
from tests.services.kafka import JARS, Cluster

PATIENCE_S = 180

_QUERY_REPEATS = 15


def scratch_directory(stack: ExitStack) -> Path:
    return Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="rackwatch-bench-")))


def wait_until(condition: Callable[[], object], every_s: float = 0.2) -> None:
    deadline = time.monotonic() + PATIENCE_S
    while not condition():
        if time.monotonic() > deadline:
            raise TimeoutError(f"still waiting after {PATIENCE_S} s")
        time.sleep(every_s)


def timed_ms(query: Callable[[], list]) -> tuple[float, list]:
    """The median time of a query, and its answer."""
    times_ms = []
    for _ in range(_QUERY_REPEATS):
        began_s = time.perf_counter()
        answer = query()
        times_ms.append(1000 * (time.perf_counter() - began_s))
    return statistics.median(times_ms), answer


def cpu_s(process: subprocess.Popen) -> float:
    return sum(_user_and_kernel_s(process))


def _user_and_kernel_s(process: subprocess.Popen) -> list[float]:
    fields = Path(f"/proc/{process.pid}/stat").read_text().rpartition(")")[2].split()
    return [int(ticks) / os.sysconf("SC_CLK_TCK") for ticks in fields[11:13]]


def memory_mb(pid: int, field: str) -> float:
    status = Path(f"/proc/{pid}/status").read_text()
    return int(status.partition(f"{field}:")[2].split()[0]) * 1024 / 1e6


class System:
    """A server on loopback. `stack` ends whatever it starts."""

    name: str
    version: str
    process: subprocess.Popen

    def __init__(self, workload: Workload, directory: Path, stack: ExitStack) -> None:
        self.workload, self.directory, self.stack = workload, directory, stack
        [self.port] = free_ports(1)
        self.address = f"127.0.0.1:{self.port}"
        self._connection = http.client.HTTPConnection(self.address, timeout=PATIENCE_S)

    def launch(self, command: list, ready_path: str) -> None:
        environment = {k: v for k, v in os.environ.items() if not k.startswith("RACKWATCH_")}
        self.process = subprocess.Popen(command, env=environment, stdout=sys.stderr)
        self.stack.enter_context(self.process)
        self.stack.callback(self.process.kill)

        def ready() -> bool:
            try:
                self.call(ready_path)
            except ConnectionError:
                if self.process.poll() is not None:
                    raise
                return False
            return True

        wait_until(ready)

    def call(self, path: str, body: bytes | None = None, **query: object) -> bytes:
        connection = self._connection
        target = f"{path}?{urlencode(query)}" if query else path
        try:
            method = "GET" if body is None else "POST"
            connection.request(method, target, body)
            response = connection.getresponse()
            text = response.read()
        except OSError:
            connection.close()
            raise
        if response.status >= 300:
            raise ConnectionError(f"{self.name}: {path}: HTTP {response.status}: {text.decode()}")
        return text

    def cpu_s(self) -> float:
        return cpu_s(self.process)

    def kernel_cpu_s(self) -> float:
        """The kernel's part of the server's own CPU time."""
        return _user_and_kernel_s(self.process)[1]

    def broker_cpu_s(self) -> float:
        return 0

    def memory(self) -> dict[str, float]:
        pid = self.process.pid
        return {"peak_mb": memory_mb(pid, "VmHWM"), "mapped_mb": memory_mb(pid, "RssFile")}

    def finish(self, feed: Feed, result: Result) -> None:
        """Lets work in hand end, sets `cpu_s` to all that was used, then checks what is stored."""
        raise NotImplementedError


class Embedded(System):
    name = "Rackwatch, embedded"
    start_up_ms = 5000  # On a quiet machine, with time to spare.

    def __init__(
        self, workload: Workload, directory: Path, stack: ExitStack, clock_ms: int | None = None
    ) -> None:
        """With `clock_ms`, that is what the server's clock shows as it starts."""
        super().__init__(workload, directory, stack)
        self.version = f"{version('rackwatch')}, chDB {version('chdb-core')}"
        (directory / "site.yaml").write_text(workload.site_yaml + self._start_log())
        self._back_ms = 0 if clock_ms is None else now_ms() - clock_ms
        self._serve()

    def now_ms(self) -> int:
        return now_ms() - self._back_ms

    def _serve(self) -> None:
        command = [sys.executable, "-m", "benchmarks.set_back", str(self._back_ms)]
        command += ["serve", "--listen", self.address]
        command += ["--config", self.directory / "site.yaml", "--data-dir", self.directory]
        self.launch(command, "/readyz")
        self.call("/api/v1/incidents")  # Waits until the store has made its tables.
        wait_until(lambda: not any(self.lags().values()))  # With Kafka, they join groups later.

    def _start_log(self) -> str:
        return ""

    def status(self) -> dict:
        return json.loads(self.call("/api/v1/status"))

    def lags(self) -> dict[str, float]:
        """The records that wait for each worker on telemetry's way."""
        workers = self.status()["workers"]
        lags = {name: workers[name]["lag"] for name in ("assembler", "detector", "writer")}
        return {name: math.inf if lag is None else lag for name, lag in lags.items()}

    def finish(self, feed: Feed, result: Result) -> None:
        ledger, figures, checks = feed.ledger, result.figures, result.checks
        wait_until(lambda: self.status()["counters"]["stored_samples"] >= ledger.samples, 1)
        wait_until(lambda: not self.lags()["detector"])
        merging = store_directory(self.directory) / "clickhouse"
        wait_until(lambda: not any(merging.glob("store/*/*/tmp_merge_*")))
        figures |= self.memory()
        checks["No row was too late for the detectors"] = not self.status()["counters"]["late_rows"]
        incidents = json.loads(self.call("/api/v1/incidents"))["items"]
        found = ((each["kind"], each["target"]) for each in incidents)
        held = (each["target"] for each in json.loads(self.call("/api/v1/drains"))["items"])
        faults = Faults(self.workload, ledger.seconds, feed.form.interval_s)
        checks |= faults.check_found(found) | faults.check_held(held)
        self.process.terminate()  # It rolls up the last minute as it stops, and that work counts.
        os.waitid(os.P_PID, self.process.pid, os.WEXITED | os.WNOWAIT)  # Reaping loses the time.
        figures["cpu_s"] = self.cpu_s()
        checks["The server stopped cleanly"] = self.process.wait() == 0
        with self._store() as store:
            figures["merges"] = merges_per_row(store)
            checks |= ledger.check(store)

    def _store(self) -> closing[Store]:
        return closing(open_store(self.workload.site.store, store_directory(self.directory)))

    def inspect(self, ledger: Ledger, result: Result) -> None:
        """Times the queries, stops the server, and measures its store."""

        def hour_until(end_ms: int) -> list:
            series = {"device": ledger.gpu, "metric": "temperature_c", "end": to_iso(end_ms)}
            return [c for _, c in json.loads(self.call("/api/v1/series", **series))["points"]]

        result.answers["hour"] = timed_ms(lambda: hour_until(ledger.latest_ms + 1))
        result.answers["nothing"] = timed_ms(lambda: hour_until(ledger.latest_ms - 86_400_000))
        self.process.terminate()
        self.process.wait()
        with self._store() as store:
            hottest = f"""SELECT device, max(temperature_c) AS hottest_c FROM gpu_samples
                WHERE time > fromUnixTimestamp64Milli({ledger.latest_ms - HOTTEST_MS})
                GROUP BY device ORDER BY hottest_c DESC LIMIT {HOTTEST}"""
            result.answers["hottest"] = timed_ms(
                lambda: [c for _, c in store.database.rows(hottest)]
            )
            result.figures |= stored_bytes(store)


class ThroughKafka(Embedded):
    name = "Rackwatch, through Kafka"
    start_up_ms = 12_000

    def _start_log(self) -> str:
        logging.getLogger("aiokafka").setLevel(logging.CRITICAL)  # It tells of each early knock.
        self._kafka = self.stack.enter_context(Cluster(self.directory / "kafka"))
        self.version = next(JARS.glob("kafka-clients-*.jar")).stem.replace(
            "kafka-clients-", "Kafka "
        )
        return f"\nkafka: {{brokers: '{self._kafka.brokers()[0]}', partitions: 1}}\n"

    def broker_cpu_s(self) -> float:
        return cpu_s(self._kafka.processes[0])

    def cpu_s(self) -> float:
        return super().cpu_s() + self.broker_cpu_s()
