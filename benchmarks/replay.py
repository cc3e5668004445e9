"""`rackwatch replay` of a large file, against pyarrow: `python -m benchmarks.replay [MB]`.

Each is measured as a whole process, with all its threads, and replay runs every detector. For a
CSV, pyarrow streams it through `open_csv` and keeps nothing. For Prometheus text, it only splits
the lines, as `exposition.py` describes. That text is `/federate` pages, back to back.
"""

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

import pyarrow as pa
from pyarrow import csv

from benchmarks import exposition
from benchmarks.ledger import Result
from benchmarks.tables import figure, print_columns
from rackwatch.traces.simulator import workloads
from rackwatch.traces.simulator.workloads import Workload

_STREAM_CSV = """
import sys, pyarrow.csv
for batch in pyarrow.csv.open_csv(sys.argv[1]):
    pass
"""
# `pyarrow.array` would import pandas, and so slow the baseline.
_SPLIT_LINES = """
import struct, sys, pyarrow as pa, pyarrow.compute as pc
with open(sys.argv[1], "rb") as file:
    while text := file.read(2**18) + file.readline():
        buffers = [None, pa.py_buffer(struct.pack("2i", 0, len(text))), pa.py_buffer(text)]
        pc.split_pattern(pa.Array.from_buffers(pa.binary(), 1, buffers), b"\\n")
"""


def _write_csv(workload: Workload, path: Path, size_bytes: int) -> int:
    """A plain CSV of the GPUs, with times in ISO 8601. Gives its number of samples."""
    samples = 0
    with path.open("wb") as file:
        for second in workload.seconds():
            for block in (each for each in second.blocks if each.schema.kind == "gpu"):
                nodes, gpus = zip(*(name.split("/gpu") for name in block.devices), strict=True)
                columns = {
                    "timestamp": pa.array(block.time_ms, pa.timestamp("ms", "UTC")),
                    "node": pa.array(nodes).take(block.device_index),
                    "gpu": pa.array(gpus).take(block.device_index),
                    **dict(zip(block.schema.metrics, block.values.T, strict=True)),
                }
                options = csv.WriteOptions(include_header=not samples, quoting_style="none")
                csv.write_csv(pa.table(columns), file, options)
                samples += block.sample_count
            if file.tell() >= size_bytes:
                break
    return samples


def _write_text(workload: Workload, path: Path, size_bytes: int) -> int:
    """A page of all the GPUs for each second. Gives its number of samples."""
    samples = 0
    with path.open("wb") as file:
        for block, pods in exposition.gpu_readings(workload):
            page, count = exposition.page(block, pods, is_federated=True)
            file.write(page)
            samples += count
            if file.tell() >= size_bytes:
                break
    return samples


def _run(*arguments: object) -> tuple[bytes, float, float]:
    """A Python process's output, CPU time and peak memory in MB."""
    with subprocess.Popen([sys.executable, *arguments], stdout=subprocess.PIPE) as process:
        output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise subprocess.CalledProcessError(os.waitstatus_to_exitcode(status), arguments)
    return output, usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024 / 1e6


def _measure(
    workload: Workload, size_bytes: int, write: Callable[[Workload, Path, int], int], baseline: str
) -> Result:
    with tempfile.TemporaryDirectory(prefix="rackwatch-replay-") as directory:
        recording, site = Path(directory, "fleet"), Path(directory, "site.yaml")
        site.write_text(workload.site_yaml)
        samples = write(workload, recording, size_bytes)
        figures = {"bytes": recording.stat().st_size, "samples": samples}
        _, figures["pyarrow_s"], _ = _run("-c", baseline, recording)
        command = ["-m", "rackwatch.cli.main", "replay", "--json", "--config", site, recording]
        output, figures["cpu_s"], figures["peak_mb"] = _run(*command)
    report = json.loads(output)
    added = 0
    if write is _write_text:  # Where every GPU has a pod, replay adds samples of each job's size.
        added = sum(d["metrics"].get("job_gpus", {}).get("count", 0) for d in report["devices"])
    checks = {
        "It read every sample": report["samples"] - added == samples,
        "No incident on a healthy cluster": not report["incidents"],
    }
    return Result(figures, checks)


def measure(workload: Workload, size_bytes: int) -> Result:
    return _measure(workload, size_bytes, _write_csv, _STREAM_CSV)


def measure_text(workload: Workload, size_bytes: int) -> Result:
    return _measure(workload, size_bytes, _write_text, _SPLIT_LINES)


def main() -> None:
    size_bytes = 10**6 * (int(sys.argv[1]) if len(sys.argv) > 1 else 1000)
    workload = workloads.fleet(32, faults=False)
    runs = {"CSV": measure(workload, size_bytes), "Text": measure_text(workload, size_bytes)}
    rows = {
        "Size (MB)": figure("bytes", "{:,.0f}", 1e6),
        "Samples": figure("samples", "{:.1f} M", 1e6),
        "pyarrow's CPU (s)": figure("pyarrow_s", "{:.2f}"),
        "Replay's CPU (s)": figure("cpu_s", "{:.2f}"),
        "Against pyarrow": figure("cpu_s", "{:.1f}×", "pyarrow_s"),
        "Replay's peak memory (MB)": figure("peak_mb", "{:,.0f}"),
    }
    print_columns("`replay` of 1,024 GPUs", runs, rows)
    if failed := [name for run in runs.values() for name, ok in run.checks.items() if not ok]:
        sys.exit(f"Failed: {'; '.join(failed)}")


if __name__ == "__main__":
    main()
