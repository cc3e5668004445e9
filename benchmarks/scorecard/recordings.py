"""The scores on public recordings, which are not part of this repository."""

import csv
from dataclasses import replace
from datetime import UTC, datetime

import numpy as np

import rackwatch
from benchmarks.scorecard.scoring import alarmed
from rackwatch.core.blocks import Block
from rackwatch.core.settings.site import Site
from rackwatch.traces.readers.base import Hints
from rackwatch.traces.readers.detect import read_file
from rackwatch.traces.replay import replay_items

ONSET_S, INLET_C, GROWTH = 180, 26, 1.25
SKAB_TRAINING_ROWS = 400


def _with_bad_plate(block, device, onset_ms):
    column = block.schema.columns["temperature_c"]
    rows = (np.array(block.devices)[block.device_index] == device) & (block.time_ms >= onset_ms)
    values = block.values.copy()
    values[rows, column] = np.round(INLET_C + GROWTH * (values[rows, column] - INLET_C))
    return replace(block, values=values)


def h100(path):
    """Incidents as recorded, and each loaded GPU's delay in seconds if it alone is named."""
    blocks = [b for b in read_file(path, Hints(), print, lambda _: None) if isinstance(b, Block)]
    clean = replay_items(blocks, Site())
    onset_ms = clean.start_ms + 1000 * ONSET_S
    delays = {}
    for device in clean.devices:
        if device["metrics"]["power_w"]["max"] > 250:
            report = replay_items(
                [_with_bad_plate(b, device["id"], onset_ms) for b in blocks], Site()
            )
            named = [(each.kind, each.target) for each in report.incidents]
            alone = named == [("gpu.cooling_degraded", device["id"])]
            delays[device["id"]] = (
                (report.incidents[0].opened_ms - onset_ms) / 1000 if alone else None
            )
    return clean.incidents, delays


def skab(paths):
    """F1, false alarm rate and missed alarm rate, pooled point by point after the training rows."""
    truth, alarms = [], []
    for path in paths:
        with path.open() as file:
            rows = list(csv.DictReader(file, delimiter=";"))[SKAB_TRAINING_ROWS:]
        times = (datetime.fromisoformat(row["datetime"]).replace(tzinfo=UTC) for row in rows)
        time_ms = np.array([round(moment.timestamp() * 1000) for moment in times])
        # The labels are columns of the file, and the detector must not see them.
        report = rackwatch.replay(path, rename={"anomaly": "-", "changepoint": "-"})
        truth += [float(row["anomaly"]) > 0 for row in rows]
        alarms += alarmed(report.incidents, time_ms).tolist()
    truth, alarms = np.array(truth), np.array(alarms)
    f1 = 2 * (truth & alarms).sum() / (truth.sum() + alarms.sum())
    return f1, alarms[~truth].mean(), (~alarms[truth]).mean()


def skab_runs(data):
    return sorted(p for p in (data / "coolant/skab").glob("*/*.csv") if p.stem.isdigit())


def set_aside(runs):
    """A third of the runs, from every group, which were scored only once the design was fixed.

    They are every second one of those that the first design, too, never saw.
    """
    first_design = [path for path in runs if int(path.stem) % 2][::2]
    return [path for path in runs if path not in first_design][::2]


def tables(data):
    yield "| H100 recording | Incidents as recorded | Bad plates named alone | Slowest |"
    yield "|---|---|---|---|"
    for path in sorted((data / "dcgm/h100x8-10hz").glob("*.csv")):
        incidents, delays = h100(path)
        found = [delay for delay in delays.values() if delay is not None]
        slowest = f"{max(found):.0f} s" if found else ""
        yield f"| {path.stem} | {len(incidents)} | {len(found)} of {len(delays)} | {slowest} |"
    yield ""
    yield "| SKAB | Runs | F1 | False alarms | Missed alarms |"
    yield "|---|---|---|---|---|"
    runs, held_out = skab_runs(data), set_aside(skab_runs(data))
    seen = [path for path in runs if path not in held_out]
    sets = {"All": runs, "Seen in design": seen, "Set aside": held_out}
    for name, paths in sets.items():
        f1, false, missed = skab(paths)
        yield f"| {name} | {len(paths)} | {f1:.3f} | {false:.1%} | {missed:.1%} |"
