"""What can go wrong, and the harmless disturbances that look as if something had."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, NamedTuple

from rackwatch.traces.simulator.cluster import Part, Scope
from rackwatch.traces.simulator.conditions import NVLINKS, PCIE_LANES, Conditions

# Changes the conditions at a part, given the fault's size and its age in seconds.
Effect = Callable[[Conditions, Part, float, float], None]

_QUICK_BOOT_S = 45


class Size(NamedTuple):
    """The default, range and meaning of the number that sets a fault's extent."""

    default: float
    low: float
    high: float
    meaning: str


class LogLine(NamedTuple):
    """An event that a simulated fault logs, some seconds after it starts."""

    after_s: float
    code: str
    text: str


@dataclass(frozen=True)
class FaultType:
    """One sort of fault or harmless disturbance: what it strikes, does and deserves."""

    meaning: str
    kind: str | None  # The incident that it deserves; None for what deserves none.
    scopes: tuple[Scope, ...]  # What it can strike; the first is the default.
    effect: Effect | None = None
    size: Size | None = None
    log: tuple[LogLine, ...] = ()
    duration_s: float | None = None  # By default; None is to the end of the run.
    job: Literal["runs", "crashes", "waits"] = "runs"  # `waits` crashes and stays off to the end.


def _ramp(age_s: float, over_s: float) -> float:
    return min(1.0, age_s / over_s)


def _cold_plate(now: Conditions, at: Part, size: float, age_s: float) -> None:
    now.thermal_resistance[at.gpus] *= 1 + size * _ramp(age_s, 10)


def _straggler(now: Conditions, at: Part, size: float, age_s: float) -> None:
    now.clock_ceiling[at.gpus] *= 1 - size


def _hardware_slowdown(now: Conditions, at: Part, size: float, age_s: float) -> None:
    now.hardware_slowdown[at.gpus] = True


def _power_brake(now: Conditions, at: Part, size: float, age_s: float) -> None:
    now.power_brake[at.gpus] = True


def _off_bus(now: Conditions, at: Part, size: float, age_s: float) -> None:
    now.off_bus[at.gpus] = True


def _failed_start(now: Conditions, at: Part, size: float, age_s: float) -> None:
    now.powered_off[at.nodes] |= age_s < _QUICK_BOOT_S
    now.off_bus[at.gpus] = True


def _uncorrected(now: Conditions, at: Part, size: float, age_s: float) -> None:
    now.new_uncorrected_errors[at.gpus] += round(size) if age_s == 0 else 0


def _remap_failed(now: Conditions, at: Part, size: float, age_s: float) -> None:
    now.remap_failed[at.gpus] = True


def _corrected(now: Conditions, at: Part, size: float, age_s: float) -> None:
    now.corrected_errors_per_s[at.gpus] += size * 2 ** min(age_s / 60, 8)


def _nvlink_errors(now: Conditions, at: Part, size: float, age_s: float) -> None:
    now.nvlink_errors_per_s[at.gpus] += size


def _nvlink_down(now: Conditions, at: Part, size: float, age_s: float) -> None:
    now.nvlinks_up[at.gpus] = NVLINKS - round(size)


def _pcie_replays(now: Conditions, at: Part, size: float, age_s: float) -> None:
    now.pcie_replays_per_s[at.gpus] += size


def _pcie_narrow(now: Conditions, at: Part, size: float, age_s: float) -> None:
    now.pcie_lanes[at.gpus] = PCIE_LANES >> round(size)


def _blockage(now: Conditions, at: Part, size: float, age_s: float) -> None:
    now.conductance[at.racks] *= 1 - size * _ramp(age_s, 3)


def _pump_failure(now: Conditions, at: Part, size: float, age_s: float) -> None:
    now.pump_failed[at.cdus] = True
    now.pumping[at.cdus] *= 1 - size * _ramp(age_s, 5)


def _fluid_loss(now: Conditions, at: Part, size: float, age_s: float) -> None:
    now.fluid_lost[at.cdus] = size * _ramp(age_s, 120)


def _warm_supply(now: Conditions, at: Part, size: float, age_s: float) -> None:
    if at.scope == "cdu":
        now.cdu_warming_c[at.cdus] += size
    else:
        now.rack_warming_c[at.racks] += size


def _leak(now: Conditions, at: Part, size: float, age_s: float) -> None:
    now.leak[at.racks] = True


def _supply_failure(now: Conditions, at: Part, size: float, age_s: float) -> None:
    now.supplies_failed[at.shelves] = round(size)


def _unheard(now: Conditions, at: Part, size: float, age_s: float) -> None:
    now.unheard[at.nodes] = True


def _stuck_sensor(now: Conditions, at: Part, size: float, age_s: float) -> None:
    now.power_sensor_stuck[at.gpus] = True


def _reboot(now: Conditions, at: Part, size: float, age_s: float) -> None:
    now.powered_off[at.nodes] = True


def _power_cap(now: Conditions, at: Part, size: float, age_s: float) -> None:
    now.power_limit[at.gpus] = now.power_limit[at.gpus].clip(max=size)


FAULT_TYPES: dict[str, FaultType] = {
    "cold-plate": FaultType(
        "A cold plate loses contact",
        "gpu.cooling_degraded",
        ("gpu",),
        _cold_plate,
        Size(0.25, 0.01, 4, "share of thermal resistance added"),
    ),
    "thermal-throttle": FaultType(
        "A cold plate fails badly enough to throttle",
        "gpu.thermal_throttle",
        ("gpu",),
        _cold_plate,  # Its size is turned into a thermal resistance when it starts.
        Size(15, 3, 40, "°C past the slowdown point that full clocks would reach"),
    ),
    "straggler": FaultType(
        "A GPU runs slow and gives no reason",
        "gpu.straggler",
        ("gpu",),
        _straggler,
        Size(0.2, 0.01, 0.7, "share of the clock lost"),
    ),
    "hw-slowdown": FaultType(
        "The board halves its clock", "gpu.hw_slowdown", ("gpu",), _hardware_slowdown
    ),
    "power-brake": FaultType(
        "The external power brake is on", "gpu.power_brake", ("gpu", "node", "rack"), _power_brake
    ),
    "gpu-lost": FaultType(
        "A GPU falls off the bus with Xid 79",
        "gpu.lost",
        ("gpu",),
        _off_bus,
        log=(LogLine(0, "xid.79", "GPU has fallen off the bus."),),
        job="crashes",
    ),
    "gpu-vanished": FaultType(
        "A GPU falls off the bus and logs nothing", "gpu.lost", ("gpu",), _off_bus, job="crashes"
    ),
    "failed-start": FaultType(
        f"A node reboots in {_QUICK_BOOT_S} s and one GPU does not start",
        "gpu.lost",
        ("gpu",),
        _failed_start,
        log=(LogLine(_QUICK_BOOT_S + 1, "gpu.init_failed", "RmInitAdapter failed!"),),
        job="crashes",
    ),
    "ecc-uncorrected": FaultType(
        "A double-bit memory error, with Xids 48, 63 and 94",
        "gpu.memory_failing",
        ("gpu",),
        _uncorrected,
        Size(1, 1, 1000, "errors"),
        log=(
            LogLine(0, "xid.48", "An uncorrectable double bit error was detected in memory"),
            LogLine(0.01, "xid.63", "A row is marked for remapping; reset the GPU to apply it"),
            LogLine(0.02, "xid.94", "A memory error was contained to one process"),
        ),
        job="crashes",
    ),
    "remap-failed": FaultType(
        "A row cannot be remapped, with Xid 64",
        "gpu.memory_failing",
        ("gpu",),
        _remap_failed,
        log=(LogLine(0, "xid.64", "A row could not be remapped"),),
    ),
    "ecc-corrected": FaultType(
        "Corrected errors double each minute, eight times",
        "gpu.memory_failing",
        ("gpu",),
        _corrected,
        Size(0.5, 0.001, 100, "errors a second at first"),
    ),
    "nvlink-errors": FaultType(
        "An NVLink corrupts packets",
        "link.errors",
        ("gpu",),
        _nvlink_errors,
        Size(5, 0.001, 10_000, "errors a second"),
    ),
    "nvlink-down": FaultType(
        "NVLinks go down", "link.down", ("gpu",), _nvlink_down, Size(1, 1, NVLINKS, "links")
    ),
    "pcie-replays": FaultType(
        "A PCIe link resends packets",
        "link.errors",
        ("gpu",),
        _pcie_replays,
        Size(5, 0.001, 10_000, "replays a second"),
    ),
    "pcie-narrow": FaultType(
        "A PCIe link retrains with fewer lanes",
        "link.degraded",
        ("gpu",),
        _pcie_narrow,
        Size(1, 1, 4, "times that the width halves"),
    ),
    "low-flow": FaultType(
        "A rack's loop is partly blocked",
        "coolant.low_flow",
        ("rack",),
        _blockage,
        Size(0.65, 0.01, 0.85, "share of flow lost at the same pressure"),
    ),
    "pump-failure": FaultType(
        "One of a CDU's two pumps stops",
        "coolant.pump",
        ("cdu",),
        _pump_failure,
        Size(0.55, 0, 0.85, "share of flow that the other cannot make up"),
    ),
    "fluid-loss": FaultType(
        "A CDU loses fluid over two minutes and draws air",
        "coolant.pressure",
        ("cdu",),
        _fluid_loss,
        Size(0.8, 0.01, 1, "share of the reservoir lost"),
    ),
    "warm-supply": FaultType(
        "The supply runs warm",
        "coolant.temperature",
        ("rack", "cdu"),
        _warm_supply,
        Size(12, 0.1, 40, "°C"),
    ),
    "leak": FaultType("A rack's leak detector gets wet", "coolant.leak", ("rack",), _leak),
    "psu-failure": FaultType(
        "Power supplies in a shelf fail",
        "power.redundancy_lost",
        ("shelf",),
        _supply_failure,
        Size(1, 1, 5, "supplies, of six"),
    ),
    "silent-node": FaultType("A node stops reporting", "node.silent", ("node",), _unheard),
    "stuck-sensor": FaultType(
        "A GPU's power reading freezes", "telemetry.fault", ("gpu",), _stuck_sensor
    ),
    "app-xid": FaultType(
        "A job's own bug logs Xids 13 and 43",
        "gpu.application_error",
        ("gpu",),
        log=(
            LogLine(0, "xid.13", "Graphics exception: an address was out of range"),
            LogLine(0.05, "xid.43", "A channel was stopped"),
        ),
        duration_s=1,
        job="crashes",
    ),
    "reboot": FaultType(
        "A planned reboot", None, ("node", "rack"), _reboot, duration_s=180, job="waits"
    ),
    "power-cap": FaultType(
        "The operator lowers the power limit",
        None,
        ("site", "rack", "node"),
        _power_cap,
        Size(0.7, 0.4, 1, "share of the usual limit"),
    ),
    "gap": FaultType(
        "Telemetry is lost for a moment", None, ("node", "rack", "site"), _unheard, duration_s=8
    ),
}
