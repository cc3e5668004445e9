"""What can go wrong, and the harmless disturbances that look as if something had."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, NamedTuple

from rackwatch.traces.simulator import effects
from rackwatch.traces.simulator.cluster import Cooling, Part, Scope
from rackwatch.traces.simulator.conditions import NVLINKS, Conditions
from rackwatch.traces.simulator.effects import QUICK_BOOT_S, REBOOT_S

# Changes the conditions at a part, given the fault's size and its age in seconds.
Effect = Callable[[Conditions, Part, float, float], None]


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
    cooling: Cooling | None = None  # What the cluster must be cooled by, if that matters.


FAULT_TYPES: dict[str, FaultType] = {
    "cold-plate": FaultType(
        "A cold plate or heat sink loses contact",
        "gpu.cooling_degraded",
        ("gpu",),
        effects.cold_plate,
        Size(0.25, 0.01, 4, "share of thermal resistance added"),
    ),
    "thermal-throttle": FaultType(
        "A cold plate fails badly enough to throttle",
        "gpu.thermal_throttle",
        ("gpu",),
        effects.cold_plate,  # Its size is turned into a thermal resistance when it starts.
        Size(15, 3, 40, "°C past the slowdown point that full clocks would reach"),
    ),
    "straggler": FaultType(
        "A GPU runs slow and gives no reason",
        "gpu.straggler",
        ("gpu",),
        effects.straggler,
        Size(0.2, 0.01, 0.7, "share of the clock lost"),
    ),
    "slow-rank": FaultType(
        "A rank at full clock keeps its job waiting",
        "gpu.straggler",
        ("gpu",),
        effects.slow_rank,
        Size(0.3, 0.01, 0.9, "share of the job's speed lost"),
    ),
    "hang": FaultType(
        "A rank stops, and the rest of its job spins", "job.hung", ("gpu",), effects.hang
    ),
    "fan-failure": FaultType(
        "A server's fan stops",
        "gpu.cooling_degraded",
        ("node",),
        effects.fan_failure,
        Size(0.45, 0.01, 0.8, "share of airflow lost at the same fan speed"),
        cooling="air",
    ),
    "starved-tray": FaultType(
        "A tray's coupling or hose is partly blocked",
        "gpu.cooling_degraded",
        ("node",),
        effects.starved_tray,
        Size(0.5, 0.01, 0.85, "share of flow lost at the same pressure"),
        cooling="liquid",
    ),
    "hw-slowdown": FaultType(
        "The board halves its clock", "gpu.hw_slowdown", ("gpu",), effects.hardware_slowdown
    ),
    "power-brake": FaultType(
        "The external power brake is on",
        "gpu.power_brake",
        ("gpu", "node", "rack"),
        effects.power_brake,
    ),
    "gpu-lost": FaultType(
        "A GPU falls off the bus with Xid 79",
        "gpu.lost",
        ("gpu",),
        effects.off_bus,
        log=(LogLine(0, "xid.79", "GPU has fallen off the bus."),),
        job="crashes",
    ),
    "gpu-vanished": FaultType(
        "A GPU falls off the bus and logs nothing",
        "gpu.lost",
        ("gpu",),
        effects.off_bus,
        job="crashes",
    ),
    "failed-start": FaultType(
        f"A node reboots in {QUICK_BOOT_S} s and one GPU does not start",
        "gpu.lost",
        ("gpu",),
        effects.failed_start,
        log=(LogLine(QUICK_BOOT_S + 1, "gpu.init_failed", "RmInitAdapter failed!"),),
        job="crashes",
    ),
    "ecc-uncorrected": FaultType(
        "A double-bit memory error, with Xids 48, 63 and 94",
        "gpu.memory_failing",
        ("gpu",),
        effects.uncorrected,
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
        effects.remap_failed,
        log=(LogLine(0, "xid.64", "A row could not be remapped"),),
    ),
    "ecc-corrected": FaultType(
        "Corrected errors double each minute, eight times",
        "gpu.memory_failing",
        ("gpu",),
        effects.corrected,
        Size(0.5, 0.001, 100, "errors a second at first"),
    ),
    "nvlink-errors": FaultType(
        "An NVLink corrupts packets",
        "link.errors",
        ("gpu",),
        effects.nvlink_errors,
        Size(5, 0.001, 10_000, "errors a second"),
    ),
    "nvlink-down": FaultType(
        "NVLinks go down", "link.down", ("gpu",), effects.nvlink_down, Size(1, 1, NVLINKS, "links")
    ),
    "pcie-replays": FaultType(
        "A PCIe link resends packets",
        "link.errors",
        ("gpu",),
        effects.pcie_replays,
        Size(5, 0.001, 10_000, "replays a second"),
    ),
    "pcie-narrow": FaultType(
        "A PCIe link retrains with fewer lanes",
        "link.degraded",
        ("gpu",),
        effects.pcie_narrow,
        Size(1, 1, 4, "times that the width halves"),
    ),
    "low-flow": FaultType(
        "A rack's loop is partly blocked",
        "coolant.low_flow",
        ("rack",),
        effects.blockage,
        Size(0.65, 0.01, 0.85, "share of flow lost at the same pressure"),
        cooling="liquid",
    ),
    "pump-failure": FaultType(
        "A CDU's duty pump stops",
        "coolant.pump",
        ("cdu",),
        effects.pump_failure,
        Size(0.55, 0, 0.85, "share of flow that the standby cannot make up"),
        cooling="liquid",
    ),
    "fluid-loss": FaultType(
        "A CDU loses fluid over two minutes and draws air",
        "coolant.pressure",
        ("cdu",),
        effects.fluid_loss,
        Size(0.8, 0.01, 1, "share of the reservoir lost"),
        cooling="liquid",
    ),
    "slow-loss": FaultType(
        "A CDU's coolant seeps away where no leak detector is",
        "coolant.pressure",
        ("cdu",),
        effects.slow_loss,
        Size(0.2, 0.001, 2, "share of the reservoir lost in an hour"),
        cooling="liquid",
    ),
    "warm-supply": FaultType(
        "The supply runs warm",
        "coolant.temperature",
        ("rack", "cdu"),
        effects.warm_supply,
        Size(12, 0.1, 40, "°C"),
        cooling="liquid",
    ),
    "leak": FaultType("A rack's leak detector gets wet", "coolant.leak", ("rack",), effects.leak),
    "psu-failure": FaultType(
        "Power supplies in a shelf fail",
        "power.redundancy_lost",
        ("shelf",),
        effects.supply_failure,
        Size(1, 1, 5, "supplies, of six"),
    ),
    "silent-node": FaultType("A node stops reporting", "node.silent", ("node",), effects.unheard),
    "stuck-sensor": FaultType(
        "A GPU's power reading freezes", "telemetry.fault", ("gpu",), effects.stuck_sensor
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
        "A planned reboot", None, ("node", "rack"), effects.reboot, duration_s=REBOOT_S, job="waits"
    ),
    "rolling-reboot": FaultType(
        "A rack is drained and its nodes reboot a minute apart",
        None,
        ("rack",),
        effects.rolling_reboot,
        duration_s=1200,
        job="waits",
    ),
    "tray-pull": FaultType(
        "A node is pulled out for service",
        None,
        ("node",),
        effects.tray_pull,
        duration_s=900,
        job="waits",
    ),
    "pump-changeover": FaultType(
        "A CDU's standby pump takes over, as planned",
        None,
        ("cdu",),
        effects.pump_changeover,
        duration_s=20,
        cooling="liquid",
    ),
    "set-point": FaultType(
        "The operator raises the supply's set point, and it overshoots",
        None,
        ("cdu",),
        effects.set_point,
        Size(1, 0.1, 20, "°C"),
        cooling="liquid",
    ),
    "power-cap": FaultType(
        "The operator lowers the power limit",
        None,
        ("site", "rack", "node"),
        effects.power_cap,
        Size(0.7, 0.4, 1, "share of the usual limit"),
    ),
    "gap": FaultType(
        "Telemetry is lost for a moment",
        None,
        ("node", "rack", "site"),
        effects.unheard,
        duration_s=8,
    ),
}
