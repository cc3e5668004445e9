"""Synchronous jobs on a scene's GPUs, with readings near those of H100s."""

import numpy as np
import pytest

from rackwatch.core.records import Inventory
from rackwatch.models.engine import runtime
from tests.support.scenes import START_MS, Scene

JOB = "slurm:4711"
POWER_ONLY = ("sm_clock_mhz", "clock_event_reasons", "sm_active_ratio", "tensor_active_ratio")
UNPROFILED = POWER_ONLY[2:]


@pytest.fixture(autouse=True)
def only_job_rules(monkeypatch):
    """Leaves out the other rules over samples, which is much quicker."""
    rules = {name: runtime.all_rules()[name] for name in ("gpu.straggler", "job.hung")}
    monkeypatch.setattr(runtime, "all_rules", lambda: rules)


class Training(Scene):
    """A scene whose GPUs all compute, until a test says otherwise."""

    def __init__(self, racks=2, nodes=2, seconds=900, interval_s=10, lacking=(), **settings):
        super().__init__(racks, nodes, seconds, interval_s, **settings)
        self._series = {key: {} for key in self._series if key[0] == "gpu"}
        self._lacking = lacking
        self.nodes = [node for rack in self.settings["racks"] for node in rack["nodes"]]
        self.compute("n")

    def _read(self, where, start, end, **readings):
        told = {name: each for name, each in readings.items() if name not in self._lacking}
        return self.set(where, start, end, **told)

    def _near(self, level, noise):
        return lambda s: level * self._rng.normal(1, noise, len(s))

    def compute(self, where, start=0, end=np.inf, work=1.0, active=0.85, mhz=1980, **readings):
        """`work` is what is done in a second, and `active` the share of it that that takes."""
        step = lambda s: work * (1 + 0.08 * np.sin(s * 1.7))  # noqa: E731
        dynamic_w = self._near(500 * (mhz / 1980) ** 1.4, 0.01)
        usual = {
            "power_w": lambda s: 110 + step(s) * dynamic_w(s),
            "utilization_pct": 100,
            "sm_clock_mhz": mhz,
            "clock_event_reasons": 0,
            "sm_active_ratio": self._near(active, 0.01),
            "tensor_active_ratio": self._near(0.5 * work * 1980 / mhz, 0.01),
        }
        return self._read(where, start, end, **usual | readings)

    def spin(self, where, start, end=np.inf):
        waiting = {"power_w": self._near(140, 0.008), "sm_active_ratio": 0.1}
        return self.compute(where, start, end, work=0, **waiting)

    def rest(self, where, start, end=np.inf):
        idle = {"power_w": self._near(115, 0.008), "utilization_pct": 0}
        return self.compute(where, start, end, work=0, active=0, **idle)

    def hang(self, where, start, end=np.inf):
        return self.spin("n", start, end).rest(where, start, end)

    def slow(self, where, start, end=np.inf, pace=0.75, **own):
        """The others do less in a second, and wait for the rest of it."""
        self.compute("n", start, end, work=pace, active=0.1 + 0.75 * pace)
        return self.compute(where, start, end, **{"work": pace} | own)

    def run(self, job=JOB, start=0, nodes=None, gpus=range(4)):
        """With no job, the nodes' jobs end."""
        jobs = {gpu: (job,) for gpu in gpus if job}
        at_ms = START_MS + start * 1000
        self.events += [Inventory(at_ms, node, jobs=jobs) for node in nodes or self.nodes]
        return self
