"""Each GPU's clock, power and temperature, and the errors that it counts."""

from typing import NamedTuple

import numpy as np

from rackwatch.core.arrays import Bools, Floats
from rackwatch.traces.simulator.cluster import Cluster
from rackwatch.traces.simulator.conditions import Conditions
from rackwatch.traces.simulator.jobs import Work

# NVML's clock event reasons.
IDLE, CLOCK_SETTING, POWER_CAP, HW_SLOWDOWN = 1, 2, 4, 8
SW_THERMAL, HW_THERMAL, POWER_BRAKE = 0x20, 0x40, 0x80

_DIE_LAG_S = 0.3
_POWER_EXPONENT = 2.4  # Voltage falls with the clock, so power falls faster than the clock does.
_UNCAPPED_POWER = 1.15  # What the heaviest job would draw, as a share of the power limit.
_LEAKAGE_PER_C = 0.004
_HARDWARE_THERMAL_MARGIN_C = 8
_SLOWEST = 0.25
_DAY_S = 86_400


class _Cooler(NamedTuple):
    """A cold plate or a heat sink."""

    die_share: tuple[float, float]  # The part of the rise that follows the power at once.
    lag_s: tuple[float, float]  # That of the rest.
    spread: float  # How much the thermal resistance differs between cards.
    convective_share: float  # The part of the thermal resistance that depends on flow.
    flow_when_hot: float


_COOLERS = {
    "liquid": _Cooler((0.5, 0.5), (20, 20), 0.02, 0.4, 1),
    "air": _Cooler((0.15, 0.35), (60, 240), 0.05, 0.6, 1.2),
}


def approach(value: Floats, goal: Floats, step_s: float, lag_s: Floats | float) -> Floats:
    """One step of a first-order lag, exact for any length of step."""
    return goal + (value - goal) * np.exp(-step_s / lag_s)


class Gpus:
    """The physical model of every simulated GPU's clock, power and temperature."""

    def __init__(self, cluster: Cluster, rng: np.random.Generator) -> None:
        self._platform = platform = cluster.platform
        count = len(cluster.gpus)
        card, silicon, idle = rng.standard_normal((3, count)).clip(-2.5, 2.5)
        self._cooler = cooler = _COOLERS[cluster.cooling]
        self._die_share = rng.uniform(*cooler.die_share, count)
        shortest_s, longest_s = cooler.lag_s
        self._lag_s = shortest_s * (longest_s / shortest_s) ** rng.random(count)
        preheat_c = platform.preheat_c if cluster.cooling == "air" else 0
        own_rise_c = np.subtract(platform.slot_rise_c, preheat_c)
        rise_c = np.tile(own_rise_c, len(cluster.nodes)) * (1 + cooler.spread * card)
        self._c_per_w = rise_c / platform.power_limit_w
        self._idle_w = platform.idle_w * (1 + 0.02 * idle)
        dynamic_w = _UNCAPPED_POWER * platform.power_limit_w - platform.idle_w
        self._dynamic_w = dynamic_w * (1 + 0.015 * silicon)
        self._governor = np.ones(count)  # The clock that the thermal governor allows.
        self._fast_c, self._slow_c = np.zeros((2, count))

        self._clock_lock = np.ones(count)

        self.activity, self.computing = np.zeros((2, count))
        self.speed = np.ones(count)  # The clock, as a share of the highest.
        self.limit_w = np.full(count, platform.power_limit_w, float)
        self.power_w = np.zeros(count)
        self.shed_w = np.zeros(count)  # The heat that leaves the cooler, which lags the power.
        self.temperature_c = np.full(count, 50.0)
        self.reasons = np.zeros(count, np.int64)

    def step(
        self,
        step_s: float,
        now: Conditions,
        work: Work,
        powered: Bools,
        coolant_c: Floats,
        flow: Floats,
    ) -> None:
        """`flow` is the share of its nominal flow that each GPU's cooler gets."""
        self.activity = activity = work.activity * (powered & ~now.off_bus)
        self.computing, self._clock_lock = work.computing, work.clock_lock
        self.limit_w = self._platform.power_limit_w * np.minimum(now.power_limit, work.power_cap)
        static_w = self._idle_w * (1 + _LEAKAGE_PER_C * (self.temperature_c - 35))
        wanted_w = self._dynamic_w * activity
        affordable = (self.limit_w - static_w) / np.maximum(wanted_w, 1)
        capped = np.minimum(affordable, 1) ** (1 / _POWER_EXPONENT)
        unthrottled = np.minimum(capped, work.clock_lock)

        # The governor steps down while too hot and creeps back otherwise, so its flag flickers.
        excess_c = self.temperature_c - self._platform.slowdown_c
        hot, scalding = excess_c >= 0, excess_c >= _HARDWARE_THERMAL_MARGIN_C
        seconds = min(step_s, 1)
        cut = np.minimum(self._governor, unthrottled) - seconds * (0.008 + 0.008 * excess_c)
        self._governor = np.where(hot, cut, self._governor + seconds * 0.01).clip(_SLOWEST, 1)

        halved = now.hardware_slowdown | now.power_brake | scalding
        allowed = np.minimum(unthrottled, self._governor) * now.clock_ceiling
        self.speed = np.where(halved, np.minimum(allowed, 0.5), allowed)
        self.reasons = (
            IDLE * (activity == 0)
            + CLOCK_SETTING * ((work.clock_lock < 1) & (self.speed >= work.clock_lock))
            + POWER_CAP * ((capped < 1) & (self.speed >= capped))
            + HW_SLOWDOWN * halved
            + SW_THERMAL * hot
            + HW_THERMAL * scalding
            + POWER_BRAKE * now.power_brake
        )
        self.power_w = (static_w + wanted_w * self.speed**_POWER_EXPONENT) * powered

        rise_c = self.power_w * self._c_per_w * now.thermal_resistance * self._convection(flow)
        die_c = self._die_share * rise_c
        self._fast_c = approach(self._fast_c, die_c, step_s, _DIE_LAG_S)
        self._slow_c = approach(self._slow_c, rise_c - die_c, step_s, self._lag_s)
        self.shed_w = approach(self.shed_w, self.power_w, step_s, self._lag_s)
        self.temperature_c = coolant_c + self._fast_c + self._slow_c

    def _convection(self, flow: Floats | float) -> Floats:
        """The thermal resistance, as a share of that at nominal flow."""
        return 1 + self._cooler.convective_share * (np.maximum(flow, 0.02) ** -0.8 - 1)

    def resistance_to_pass_slowdown(
        self, gpu: int, activity: float, coolant_c: float, excess_c: float
    ) -> float:
        """The share of thermal resistance that, added, would overheat a GPU by `excess_c`."""
        wanted_w = self._dynamic_w[gpu] * activity * self._clock_lock[gpu] ** _POWER_EXPONENT
        power_w = min(self._idle_w[gpu] + wanted_w, self.limit_w[gpu])
        c_per_w = self._c_per_w[gpu] * self._convection(self._cooler.flow_when_hot)
        rise_c = self._platform.slowdown_c + excess_c - coolant_c
        return float(rise_c / (power_w * c_per_w) - 1)


class Counters:
    """The cumulative readings. None starts at zero, and a boot resets all but a card's own."""

    _TIMED = np.array([[POWER_CAP], [SW_THERMAL], [HW_THERMAL], [POWER_BRAKE]])
    _ERRORS_PER_REMAP = 2000

    def __init__(self, cluster: Cluster, rng: np.random.Generator) -> None:
        self._rng = rng
        count = len(cluster.gpus)
        self.uptime_s = rng.uniform(1, 30, len(cluster.nodes))[cluster.node_of_gpu] * _DAY_S
        # One card in twenty has a weak cell, which ECC corrects a few times a day.
        corrected = np.where(rng.random(count) < 0.05, rng.uniform(1, 10, count), 0.02)
        self._stray_per_s = np.array([corrected, np.full(count, 0.2), np.ones(count)]) / _DAY_S
        # Corrected ECC errors, NVLink errors and PCIe replays.
        self.errors = rng.poisson(self._stray_per_s * self.uptime_s).astype(float)
        self.corrected_lifetime = self.errors[0] + rng.poisson(corrected * 200)
        self.uncorrected = np.zeros(count)
        self.uncorrected_lifetime = (rng.random(count) < 0.02).astype(float)
        self.energy_j = self.uptime_s * 0.6 * cluster.platform.power_limit_w
        self.busy_s = self.uptime_s * rng.uniform(0.3, 0.6, count)
        self.slowed_s = np.zeros((len(self._TIMED), count))  # In the order of `_TIMED`.
        self.slowed_s[0] = np.round(self.uptime_s * rng.uniform(0, 0.3, count))

    @property
    def corrected_remaps(self) -> Floats:
        remaps: Floats = self.corrected_lifetime // self._ERRORS_PER_REMAP
        return remaps

    def step(self, step_s: float, now: Conditions, gpus: Gpus, booted: Bools) -> None:
        if booted.any():
            since_boot = (self.uptime_s, self.uncorrected, self.energy_j, self.busy_s)
            for counter in (*since_boot, *self.errors, *self.slowed_s):
                counter[booted] = 0
        rates = self._stray_per_s + np.array(
            [now.corrected_errors_per_s, now.nvlink_errors_per_s, now.pcie_replays_per_s]
        )
        new = self._rng.poisson(rates * step_s)
        new[1, booted] += self._rng.poisson(2, int(booted.sum()))  # From link training.
        self.errors += new
        self.corrected_lifetime += new[0]
        self.uncorrected += now.new_uncorrected_errors
        self.uncorrected_lifetime += now.new_uncorrected_errors
        self.uptime_s += step_s
        self.energy_j += gpus.power_w * step_s
        self.busy_s += gpus.computing * step_s
        self.slowed_s += (gpus.reasons & self._TIMED != 0) * step_s
