"""The answers here were computed from the public recordings by an independent script."""

import numpy as np
import pytest

from rackwatch.core.blocks import Block
from tests.traces.readers.reading import read_path

CAPPED = {"columns": ("timestamp", "index", "power.draw", "temperature.gpu", "clocks.sm", "util")}

# Rows, devices, span in seconds, and the highest temperature and power.
ANSWERS = {
    "nvidia-smi/a100-fast-nounits.csv": (16002, 1, 203, 55, 168.65),
    "nvidia-smi/mlperf-unknown-error-cells.csv": (12792, 1, 700, 63, 46.19),
    "nvidia-smi/utf16-crlf-windows.csv": (434, 1, 438, None, None),
    "nvidia-smi/noheader-units-5s.csv": (1923, 1, 9637, 46, 67.59),
    "nvidia-smi/a6000-x2-util.csv": (946, 2, 479, None, None),
    "nvidia-smi/v100s.csv": (107, 1, 106, 29, None),
    "nvidia-smi/pkb-timestamp-last.csv": (91, 1, 0, None, 73.24),
    "nvidia-smi/orin-imitation-header.csv": (590, 1, None, 49.781, None),
    "nvidia-smi/noheader-epoch-300w-cap.csv": (147, 1, 298, 59, 300.96),
    "nvidia-smi/nvml-1080ti-80c-controller.csv": (684, 1, 693, 80, 310.205),
    "nvidia-smi/allfields-h100-load.csv": (1, 1, 0, 59, 631.95),
    "nvidia-smi/allfields-h100-mig-load.csv": (1, 1, 0, 53, 433.78),
    "nvidia-smi/allfields-win-2080s-load.csv": (1, 1, 0, 45, 97.43),
    "nvidia-smi/dmon-h100-load.log": (5, 1, None, 65, 636),
    "nvidia-smi/dmon-p100-v100x2-load.log": (225, 3, None, 62, 183),
    "dcgm/h100x8-10hz/t13_node0_telemetry.csv": (25440, 8, 320, 62, 499.4),
    "dcgm/h100x8-10hz/t3_telemetry.csv": (26792, 8, 338, 77, 759.0),
    "dcgm/h100x8-10hz/b1_telemetry.csv": (26272, 8, 334, 37, 124.2),
    "other-accelerators/mi300x-x8-temp.csv": (4288, 8, 2751, 74, None),
}


@pytest.mark.parametrize("name", ANSWERS)
def test_a_recording_gives_its_known_answer(recordings, name):
    [block] = read_path(recordings / name, **(CAPPED if "300w" in name else {})).of(Block)
    columns = [block.schema.columns.get(metric) for metric in ("temperature_c", "power_w")]
    highest = [None if at is None else np.nanmax(block.values[:, at]) for at in columns]
    found = (len(block), len(block.devices), round(np.ptp(block.time_ms) / 1000), *highest)
    known = ANSWERS[name]
    assert tuple(None if k is None else f for f, k in zip(found, known, strict=True)) == known


def test_every_water_loop_run_is_read_whole(recordings):
    paths = sorted(recordings.glob("coolant/skab/*/*.csv"))
    assert len(paths) >= 18  # A checkout may have more of the 35 files.
    for path in paths:
        [block] = read_path(path).of(Block)
        assert (block.schema.kind, block.devices) == ("loop", ("loop",))
        assert len(block) == len(path.read_text().splitlines()) - 1
