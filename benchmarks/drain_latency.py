"""From a fatal Xid in a real agent's kernel log to the scheduler's drain, under the fleet workload.

    python -m benchmarks.drain_latency [--racks 512] [--xids 100]

The scheduler is a webhook on loopback, which resumes the node after each drain so that the next
Xid drains it again. Exits 1 if the 99th percentile is 2 s or more.
"""

import argparse
import json
import os
import queue
import random
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import yaml

from benchmarks.feeds import Frames
from benchmarks.senders import Senders
from benchmarks.systems import Embedded, scratch_directory
from rackwatch.core.times import now_ms
from rackwatch.traces.simulator import workloads
from tests.support.agents import xid_line
from tests.support.serving import RACKWATCH, environment, eventually

TARGET_S = 2

_WARM_UP_S, _PATIENCE_S = 10, 120


class Scheduler(ThreadingHTTPServer):
    def __init__(self, node: str) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.node, self.standing, self.readings = node, "in_service", 0
        self.drains: queue.SimpleQueue[float] = queue.SimpleQueue()
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def be_read(self) -> None:
        enough = self.readings + 3
        eventually(lambda: self.readings >= enough, _PATIENCE_S)


class _Handler(BaseHTTPRequestHandler):
    server: Scheduler

    def do_POST(self) -> None:
        scheduler = self.server
        if json.loads(self.rfile.read(int(self.headers["Content-Length"])))["type"] == "drain":
            scheduler.standing = "ours"
            scheduler.drains.put(time.monotonic())
        reply = {"nodes": {scheduler.node: {"standing": scheduler.standing}}}
        scheduler.readings += 1
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps(reply).encode())

    def log_message(self, *_: object) -> None:
        pass


class Draining(Embedded):
    def _start_log(self) -> str:
        self.scheduler = self.stack.enter_context(Scheduler(self.workload.site.racks[0].nodes[0]))
        (self.directory / "secret").write_text("benchmark")
        hook = {"url": f"http://127.0.0.1:{self.scheduler.server_port}", "secret_file": "secret"}
        actions = {"mode": "auto", "read_scheduler_s": 0.2, "budgets": {"nodes": 10**6}}
        scheduler = {"type": "webhook", "reads_state": True, **hook}
        return yaml.safe_dump({"actions": actions, "scheduler": scheduler})


def feed(system: Draining, stop: threading.Event) -> float:
    """Sends a request for each node and second. Gives the furthest that it fell behind."""
    behind_ms = 0
    with closing(Senders(system, Frames())) as senders:
        for second in system.workload.seconds((now_ms() // 1000 + 2) * 1000):
            bodies = [frame for _, frame in second.frames]
            senders.wait()
            if stop.wait(max(0, second.time_ms + 200 - now_ms()) / 1000):
                break
            behind_ms = max(behind_ms, now_ms() - second.time_ms - 200)
            senders.send(bodies)
    return behind_ms / 1000


def measure(racks: int, xids: int) -> tuple[list[float], float]:
    with ExitStack() as stack:
        directory = scratch_directory(stack)
        system = Draining(workloads.fleet(racks, faults=False), directory, stack)
        scheduler, pipe = system.scheduler, directory / "kmsg"
        os.mkfifo(pipe)
        log = stack.enter_context(pipe.open("r+b", buffering=0))
        command = [*RACKWATCH, "collect", "--node", scheduler.node, "--kmsg", pipe]
        command += ["--to", f"http://{system.address}", "--data-dir", directory / "agent"]
        stack.callback(stack.enter_context(subprocess.Popen(command, env=environment())).terminate)
        stop = threading.Event()
        feeding = stack.enter_context(ThreadPoolExecutor(1)).submit(feed, system, stop)
        stack.callback(stop.set)
        time.sleep(_WARM_UP_S)
        delays_s, rng = [], random.Random(1)
        for sequence in range(xids):
            time.sleep(1.5 + rng.random())  # At any phase of the second, and well after the resume.
            written_s = time.monotonic()
            log.write(xid_line(sequence, uptime_s=written_s).encode())
            delays_s.append(scheduler.drains.get(timeout=_PATIENCE_S) - written_s)
            scheduler.be_read()
            scheduler.standing = "in_service"
            scheduler.be_read()
        stop.set()
        return delays_s, feeding.result()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--racks", type=int, default=512)
    parser.add_argument("--xids", type=int, default=100)
    given = parser.parse_args()
    delays_s, behind_s = measure(given.racks, given.xids)
    median_s, p99_s = np.percentile(delays_s, [50, 99], method="higher")
    print("| GPUs | Xids | Median (s) | 99th percentile (s) | The load fell behind by (s) |")
    print("| --- | --- | --- | --- | --- |")
    print(
        f"| {32 * given.racks:,} | {given.xids} | {median_s:.2f} | {p99_s:.2f} | {behind_s:.1f} |"
    )
    sys.exit(int(p99_s >= TARGET_S))


if __name__ == "__main__":
    main()
