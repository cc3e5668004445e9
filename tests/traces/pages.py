"""Recordings of exporters' pages, and what a replay makes of them."""

import io
import json

from rackwatch.core.settings.site import Site
from rackwatch.traces.readers import prometheus
from rackwatch.traces.readers.base import Hints
from rackwatch.traces.replay import replay_items
from tests.support.scenes import found
from tests.traces.text_reading import Reading

T0 = 1_700_000_000
STEP_S = 30


class Pages:
    """`page` gives the (name, labels, value) of each series at each step."""

    def __init__(self, page, steps=20, form="text"):
        samples = [(T0 + STEP_S * step, *each) for step in range(steps) for each in page(step)]
        self.text = {"text": _exposition, "json": _reply}[form](samples)

    @property
    def read(self):
        return Reading(prometheus, self.text)

    @property
    def events(self):
        return [(e.time_ms / 1000 - T0, e.device, e.code) for e in self.read.events]

    @property
    def report(self):
        items = prometheus.read(io.BytesIO(self.text.encode()), Hints(), print)
        return replay_items(items, Site())

    @property
    def incidents(self):
        return found(self.report)


def _exposition(samples):
    lines = []
    for second, name, labels, value in samples:
        text = ",".join(f'{label}="{each}"' for label, each in labels.items())
        lines.append(f"{name}{{{text}}} {value} {second}000\n")
    return "".join(lines)


def _reply(samples):
    """Sorted by labels, as Prometheus does, and so not by time."""
    series = {}
    for second, name, labels, value in samples:
        key = json.dumps({"__name__": name, **labels}, sort_keys=True)
        series.setdefault(key, []).append([second, str(value)])
    result = [{"metric": json.loads(key), "values": series[key]} for key in sorted(series)]
    return json.dumps({"status": "success", "data": {"resultType": "matrix", "result": result}})


def gpu(index, card=None, name="DCGM_FI_DEV_GPU_TEMP", value=50, **labels):
    card = index if card is None else card
    return name, {"gpu": index, "UUID": f"GPU-{card}", "Hostname": "n1", **labels}, value
