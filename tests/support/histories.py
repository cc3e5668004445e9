"""Made-up weeks of a fleet: as the history models see them, and as the store holds them."""

import numpy as np
import pyarrow as pa

from rackwatch.core.findings import Finding, Place
from rackwatch.core.incidents import Incident
from rackwatch.core.records import Gpu, Inventory
from rackwatch.models.trends.cards import Cards
from rackwatch.models.trends.days import COLUMNS, DAY_MS, Days
from rackwatch.models.trends.faults import hardware_faults
from rackwatch.models.trends.features import Fleet

FIRST_DAY = 20_000
SLOTS_C_PER_W = np.array([0.050, 0.056, 0.064, 0.070])  # 14 °C apart at 700 W.


def card(time_ms, device, name):
    node, _, index = device.partition("/gpu")
    return Inventory(time_ms, node, (Gpu(int(index), uuid=f"GPU-{name}", serial=f"S{name}"),))


def fault(time_ms, device, kind="gpu.lost", severity="critical", **more):
    place = more.pop("place", Place(device.partition("/")[0], "r1"))
    finding = Finding(time_ms, "gpu.xid", "xid.79", device, place, kind, severity, "")
    fields = {"evidence": (finding,), "resolved_ms": time_ms + 600_000, **more}
    return Incident(f"{device} {time_ms}", kind, severity, device, place, "", time_ms, **fields)


class History:
    """Healthy nodes of four GPUs, under jobs and coolant that change from day to day."""

    def __init__(self, nodes=4, days=20, seed=1, first_day=FIRST_DAY):
        self.random = random = np.random.default_rng(seed)
        self.first_day, self.incidents, self.inventories = first_day, [], []
        self.devices = [f"n{node}/gpu{i}" for node in range(1, nodes + 1) for i in range(4)]
        shape = (days, 4 * nodes)
        self.columns = {name: np.zeros(shape) for name in COLUMNS}
        self.columns["margin_c"][:] = np.nan
        self.columns["corrected_errors"] += random.poisson(random.lognormal(0, 2, shape[1]), shape)
        job_w = np.repeat(random.uniform(350, 700, (days, nodes)), 4, axis=1)
        self.power_w = job_w * random.normal(1, 0.03, shape)
        self.inlet_c = random.uniform(20, 36, (days, 1))
        self.resistance = np.tile(SLOTS_C_PER_W, (days, nodes)) * random.normal(1, 0.02, shape[1])
        self._noise_c = random.normal(0, 0.3, shape)

    def ms(self, day):
        return round((self.first_day + day) * DAY_MS)

    @property
    def temperature_c(self):
        return self.inlet_c + self.resistance * self.power_w + self._noise_c

    def with_faults(self, count, warned):
        """A share of them follow days of NVLink errors, which healthy GPUs have at times too."""
        days, gpus = self.power_w.shape
        errors = self.columns["nvlink_errors"]
        errors += 50 * (self.random.random((days, gpus)) < 0.005)
        for gpu in self.random.choice(gpus, count, replace=False):
            day = self.random.integers(5, days)
            self.incidents.append(fault(self.ms(day + 0.5), self.devices[gpu]))
            if self.random.random() < warned:
                errors[day - 4 : day, gpu] += self.random.poisson([30, 100, 300, 900])
        return self

    def days(self):
        heat = {"temperature_c": self.temperature_c, "peak_c": self.temperature_c}
        columns = {**self.columns, **heat, "power_w": self.power_w}
        return Days(self.first_day, self.devices, columns, Cards(self.inventories))

    def fleet(self, xids=()):
        days = self.days()
        return Fleet(days, hardware_faults(self.incidents, days.cards), xids)

    def store_days(self, store):
        columns = self.days().columns
        day, gpu = np.indices(self.power_w.shape).reshape(2, -1)
        keys = {
            "day": pa.array((self.first_day + day).astype(np.int32), pa.date32()),
            "device": np.array(self.devices)[gpu],
        }
        store.database.insert(
            "gpu_days", pa.table(keys | {k: v.ravel() for k, v in columns.items()})
        )
        store.write(self.inventories)
        store.write_decisions(self.incidents, [])
