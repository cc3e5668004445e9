"""A simulated fleet as Prometheus text, and the baseline that its readers are held against.

The text has the fields of `deploy/dcgm-counters.csv`, with every label that dcgm-exporter gives
them under Kubernetes. Pods come and go with the jobs. The exporter's two counts come last. No GPU
has had an Xid. Of each four, one has been idle, two have met their power cap, with a count that
moves at each reading, and one has had no clock event.

The baseline is pyarrow's `split_pattern`, which makes one string of each line and parses nothing.
It is the quickest way that pyarrow has: its CSV reader, with no delimiter, takes over half as long
again.
"""

import uuid
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rackwatch.core.aliases import aliases
from rackwatch.core.blocks import Block
from rackwatch.core.devices import gpu_name
from rackwatch.core.jobs import Jobs
from rackwatch.core.records import Inventory
from rackwatch.traces.simulator.workloads import Workload

_COUNTERS = Path(__file__).parents[1] / "deploy/dcgm-counters.csv"
_FIELDS = [
    [cell.strip() for cell in line.split(",", 2)]
    for line in _COUNTERS.read_text().splitlines()
    if line.startswith("DCGM_") and ", label," not in line
]
_FIELDS.sort(key=lambda field: field[0].startswith("DCGM_EXP_"))
_CLOCK_EVENTS = ("gpu_idle", "power_cap", "power_cap", "")
_WINDOW_SAMPLES = 60  # Of five minutes, at the five seconds that the file asks for.


def split(text: bytes) -> pa.Array:
    """The baseline. It does not even copy the text first."""
    offsets = pa.py_buffer(np.array([0, len(text)], np.int32))
    return pc.split_pattern(
        pa.Array.from_buffers(pa.binary(), 1, [None, offsets, pa.py_buffer(text)]), b"\n"
    )


def gpu_readings(workload: Workload) -> Iterator[tuple[Block, dict[str, str]]]:
    """Each second's block of GPUs, and the pod on each GPU that has a job."""
    jobs: dict[str, Jobs] = {}
    for second in workload.seconds():
        for item in second.items:
            if isinstance(item, Inventory) and item.jobs is not None:
                jobs[item.node] = item.jobs
        pods = {
            gpu_name(node, gpu): f"train-{names[0].rpartition(':')[2]}-worker-{node}"
            for node, own in jobs.items()
            for gpu, names in own.items()
            if names
        }
        yield from ((block, pods) for block in second.blocks if block.schema.kind == "gpu")


def _labels(device: str, pod: str, is_federated: bool) -> tuple[str, str]:
    """Those before a count's own, and those after."""
    node, gpu = device.split("/gpu")
    card = uuid.uuid5(uuid.NAMESPACE_DNS, device)
    return (
        f'{{gpu="{gpu}",UUID="GPU-{card}",pci_bus_id="00000000:{24 + 16 * int(gpu):02X}:00.0",'
        f'device="nvidia{gpu}",modelName="NVIDIA H100 80GB HBM3",Hostname="{node}",'
        f'DCGM_FI_DEV_SERIAL="{card.int % 10**13:013}",DCGM_FI_DRIVER_VERSION="580.95.05"',
        (f',container="main",namespace="research",pod="{pod}"' if pod else "")
        + (f',instance="{node}:9400",job="dcgm-exporter"}}' if is_federated else "}"),
    )


def page(block: Block, pods: dict[str, str], is_federated: bool) -> tuple[bytes, int]:
    """One reading of these GPUs, and its number of samples.

    Prometheus's `/federate` adds two labels and a timestamp, and leaves out the help.
    """
    devices = [block.devices[at] for at in block.device_index]
    labels = [_labels(device, pods.get(device, ""), is_federated) for device in devices]
    ends = [f" {time_ms}\n" if is_federated else "\n" for time_ms in block.time_ms.tolist()]
    lines, samples = [], 0
    for field, sort, meaning in _FIELDS:
        lines += [] if is_federated else [f"# HELP {field} {meaning}\n"]
        lines.append(f"# TYPE {field} {'untyped' if is_federated else sort}\n")
        for at, own, value in (_counts if "_EXP_" in field else _readings)(block, field):
            lines.append(f"{field}{own.join(labels[at])} {value}{ends[at]}")
            samples += 1
    return "".join(lines).encode(), samples


def _counts(block: Block, field: str) -> Iterator[tuple[int, str, str]]:
    """Each one's row, own labels and value. A GPU with nothing to count has a zero with no code."""
    for at, time_ms in enumerate(block.time_ms.tolist()):
        event = _CLOCK_EVENTS[at % len(_CLOCK_EVENTS)] if "CLOCK" in field else ""
        capped = 1 + (at + time_ms // 1000) % _WINDOW_SAMPLES
        count = {"gpu_idle": _WINDOW_SAMPLES, "power_cap": capped, "": 0}[event]
        code = f',clock_event="{event}"' if event else ""
        yield at, f'{code},window_size_in_ms="300000"', str(count)


def _readings(block: Block, field: str) -> Iterator[tuple[int, str, str]]:
    """A field that the simulator lacks, such as the Xid gauge, is zero."""
    columns, values = block.schema.columns, np.zeros(len(block))
    if alias := next((a for a in aliases().metrics(field) if a.metric in columns), None):
        values = block.values[:, columns[alias.metric]] / alias.scale
    for at, value in enumerate(values.tolist()):
        if value == value:
            yield at, "", f"{value:f}".removesuffix(".000000")
