"""What each fault and disturbance does to the conditions, given its place, size and age."""

import math

import numpy as np

from rackwatch.traces.simulator.cluster import Part
from rackwatch.traces.simulator.conditions import NVLINKS, PCIE_LANES, Conditions

QUICK_BOOT_S, REBOOT_S, ROLL_EVERY_S = 45, 180, 60

_OVERSHOOT_C, _OVERSHOOT_PEAK_S = 2.5, 25


def _ramp(age_s: float, over_s: float) -> float:
    return min(1.0, age_s / over_s)


def cold_plate(now: Conditions, at: Part, size: float, age_s: float) -> None:
    now.thermal_resistance[at.gpus] *= 1 + size * _ramp(age_s, 10)


def straggler(now: Conditions, at: Part, size: float, age_s: float) -> None:
    now.clock_ceiling[at.gpus] *= 1 - size


def slow_rank(now: Conditions, at: Part, size: float, age_s: float) -> None:
    now.rank_pace[at.gpus] *= 1 - size


def hang(now: Conditions, at: Part, size: float, age_s: float) -> None:
    now.rank_stuck[at.gpus] = True


def fan_failure(now: Conditions, at: Part, size: float, age_s: float) -> None:
    now.airflow[at.nodes] *= 1 - size * _ramp(age_s, 5)


def starved_tray(now: Conditions, at: Part, size: float, age_s: float) -> None:
    now.tray_conductance[at.nodes] *= 1 - size * _ramp(age_s, 3)


def hardware_slowdown(now: Conditions, at: Part, size: float, age_s: float) -> None:
    now.hardware_slowdown[at.gpus] = True


def power_brake(now: Conditions, at: Part, size: float, age_s: float) -> None:
    now.power_brake[at.gpus] = True


def off_bus(now: Conditions, at: Part, size: float, age_s: float) -> None:
    now.off_bus[at.gpus] = True


def failed_start(now: Conditions, at: Part, size: float, age_s: float) -> None:
    now.powered_off[at.nodes] |= age_s < QUICK_BOOT_S
    now.off_bus[at.gpus] = True


def uncorrected(now: Conditions, at: Part, size: float, age_s: float) -> None:
    now.new_uncorrected_errors[at.gpus] += round(size) if age_s == 0 else 0


def remap_failed(now: Conditions, at: Part, size: float, age_s: float) -> None:
    now.remap_failed[at.gpus] = True


def corrected(now: Conditions, at: Part, size: float, age_s: float) -> None:
    now.corrected_errors_per_s[at.gpus] += size * 2 ** min(age_s / 60, 8)


def nvlink_errors(now: Conditions, at: Part, size: float, age_s: float) -> None:
    now.nvlink_errors_per_s[at.gpus] += size


def nvlink_down(now: Conditions, at: Part, size: float, age_s: float) -> None:
    now.nvlinks_up[at.gpus] = NVLINKS - round(size)


def pcie_replays(now: Conditions, at: Part, size: float, age_s: float) -> None:
    now.pcie_replays_per_s[at.gpus] += size


def pcie_narrow(now: Conditions, at: Part, size: float, age_s: float) -> None:
    now.pcie_lanes[at.gpus] = PCIE_LANES >> round(size)


def blockage(now: Conditions, at: Part, size: float, age_s: float) -> None:
    now.conductance[at.racks] *= 1 - size * _ramp(age_s, 3)


def pump_failure(now: Conditions, at: Part, size: float, age_s: float) -> None:
    now.pump_failed[at.cdus] = True
    now.pumping[at.cdus] *= 1 - size * _ramp(age_s, 5)


def fluid_loss(now: Conditions, at: Part, size: float, age_s: float) -> None:
    now.fluid_lost[at.cdus] = now.fluid_lost[at.cdus].clip(min=size * _ramp(age_s, 120))


def slow_loss(now: Conditions, at: Part, size: float, age_s: float) -> None:
    now.fluid_lost[at.cdus] = (now.fluid_lost[at.cdus] + size * age_s / 3600).clip(max=1)


def warm_supply(now: Conditions, at: Part, size: float, age_s: float) -> None:
    if at.scope == "cdu":
        now.cdu_warming_c[at.cdus] += size
    else:
        now.rack_warming_c[at.racks] += size


def leak(now: Conditions, at: Part, size: float, age_s: float) -> None:
    now.leak[at.racks] = True


def supply_failure(now: Conditions, at: Part, size: float, age_s: float) -> None:
    now.supplies_failed[at.shelves] = round(size)


def unheard(now: Conditions, at: Part, size: float, age_s: float) -> None:
    now.unheard[at.nodes] = True


def stuck_sensor(now: Conditions, at: Part, size: float, age_s: float) -> None:
    now.power_sensor_stuck[at.gpus] = True


def reboot(now: Conditions, at: Part, size: float, age_s: float) -> None:
    now.powered_off[at.nodes] = True


def power_cap(now: Conditions, at: Part, size: float, age_s: float) -> None:
    now.power_limit[at.gpus] = now.power_limit[at.gpus].clip(max=size)


def rolling_reboot(now: Conditions, at: Part, size: float, age_s: float) -> None:
    down_for_s = age_s - ROLL_EVERY_S * np.arange(at.nodes.stop - at.nodes.start)
    now.powered_off[at.nodes] |= (down_for_s >= 0) & (down_for_s < REBOOT_S)


def tray_pull(now: Conditions, at: Part, size: float, age_s: float) -> None:
    now.powered_off[at.nodes] = True
    now.tray_conductance[at.nodes] = 0  # Its couplings close.


def pump_changeover(now: Conditions, at: Part, size: float, age_s: float) -> None:
    now.pump_changeover[at.cdus] |= age_s == 0


def set_point(now: Conditions, at: Part, size: float, age_s: float) -> None:
    now.set_point_raised_c[at.cdus] = now.set_point_raised_c[at.cdus].clip(min=size)
    # The primary valve shuts too far at first, and takes a minute or two to find its place.
    swing = age_s / _OVERSHOOT_PEAK_S
    now.cdu_warming_c[at.cdus] += _OVERSHOOT_C * swing * math.exp(1 - swing)
