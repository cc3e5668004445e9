"""The kinds of incident, and of Rackwatch's own pages: one row says all that follows from each."""

import difflib
import fnmatch
import re
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from typing import Any, Literal

from rackwatch.core.errors import InputError
from rackwatch.core.findings import Severity
from rackwatch.core.holds import Gate
from rackwatch.core.repairs import Rung


@dataclass(frozen=True, slots=True, kw_only=True)
class Kind:
    """How Rackwatch treats one kind of incident. The defaults are the cautious choices."""

    name: str
    title: str
    # On one target, the kinds of a family are one incident. The lowest precedence names it.
    family: str
    precedence: int = 0
    # A fault of the plant belongs to its whole node, rack or CDU, and not to the one sensor.
    reach: Literal["device", "plant", "job"] = "device"
    drains: bool = True  # When it is critical.
    boot_grace: bool = True  # Whether a boot can explain it, as it does links that train.
    # What a release waits for. Plant sensors show a recovery by themselves, an idle GPU or link
    # proves nothing without a check, and what nobody knows how to test is for a person.
    gate: Gate = "person"
    # The least repair that it calls for. With a step here, the release waits for that and a check.
    rung: Rung | None = "person"
    blinds: bool = False  # While it lasts, a lack of other findings does not show health.
    ticket_when_drained: bool = False  # Whether the paging setting of that name applies.
    hardware_from: Severity | None = None  # The least severity that shows a failing part.
    in_report: bool = True  # Whether the reliability report counts it as a fault of the cluster.
    evidence: Literal["node", "rack"] = "node"  # Whose samples a replay needs to find it again.
    plots: tuple[str, ...] = ("power_w", "temperature_c")
    plot_peers: Literal["node", "rack"] = "node"
    gpu_plots: tuple[str, ...] = ()  # Metrics of the rack's GPUs, shown beside its own.

    @property
    def runbook(self) -> str:
        """Its heading in docs/runbooks.md. All of a site's own kinds share one."""
        return self.name if self.name in KINDS else "site"

    def fails_a_check(self, severity: Severity) -> bool:
        """Whether a node that shows this under a check's load is unfit: hot, slow or failing."""
        return severity != "info" and (self.family == "slowdown" or bool(self.hardware_from))


# What the kinds of a group have in common. A site's own kind gets this much, by its name.
_GROUPS: dict[str, dict[str, Any]] = {
    "gpu": {"ticket_when_drained": True},
    "link": {
        "gate": "check",
        "rung": None,
        "hardware_from": "warning",
        "plots": ("rate_gbps", "nvlink_links_up", "up"),
    },
    "coolant": {
        "reach": "plant",
        "boot_grace": False,
        "gate": "healthy",
        "rung": None,
        "evidence": "rack",
        "plots": ("flow_lpm", "return_temperature_c", "pressure_drop_kpa"),
        "gpu_plots": ("temperature_c",),
    },
    "power": {"reach": "plant", "boot_grace": False, "plots": ("power_kw", "load_pct")},
    "node": {},
    "job": {"reach": "job", "drains": False, "gate": "healthy", "in_report": False},
    "telemetry": {"in_report": False},
    "rackwatch": {"in_report": False},
}


def _usual(name: str) -> Kind:
    title = name.replace(".", " ").replace("_", " ").capitalize()
    return Kind(name=name, title=title, family=name, **_GROUPS.get(name.partition(".")[0], {}))


def _row(name: str, title: str, **own: Any) -> Kind:
    return replace(_usual(name), title=title, **own)


_broken = partial(_row, family="hardware", hardware_from="warning")
_slowed = partial(_row, family="slowdown", gate="check", rung=None)
_link = partial(_row, family="link")
_cooling = partial(_row, family="cooling")
_power = partial(_row, family="power", rung=None)

_ROWS = (
    _broken("gpu.lost", "GPU lost", precedence=0, boot_grace=False, rung="reboot"),
    _broken(
        "gpu.memory_failing",
        "GPU memory failing",
        precedence=1,
        boot_grace=False,
        rung="reset",
        plots=("ecc_uncorrected_total", "ecc_corrected_total", "memory_temperature_c"),
    ),
    _broken("gpu.hardware_error", "GPU hardware error", precedence=2, rung="reset"),
    _row(
        "gpu.application_error", "Application error", family="hardware", precedence=3, drains=False
    ),
    _slowed("gpu.power_brake", "Power brake", precedence=0, plots=("sm_clock_mhz", "power_w")),
    _slowed(
        "gpu.thermal_throttle",
        "Thermal throttling",
        precedence=1,
        hardware_from="critical",  # Short of that, it may be the room.
        plots=("temperature_c", "sm_clock_mhz", "power_w"),
    ),
    _slowed(
        "gpu.cooling_degraded",
        "Cooling degraded",
        precedence=2,
        evidence="rack",
        plots=("temperature_c", "power_w"),
    ),
    _slowed(
        "gpu.overheating",
        "GPU overheating",
        precedence=3,
        plots=("temperature_c", "power_w", "sm_clock_mhz"),
    ),
    _slowed(
        "gpu.hw_slowdown",
        "Hardware slowdown",
        precedence=4,
        hardware_from="critical",
        plots=("sm_clock_mhz", "power_w", "temperature_c"),
    ),
    _row(
        "gpu.straggler",
        "Straggler",
        family="slowdown",
        precedence=5,
        drains=False,
        evidence="rack",
        plots=("sm_clock_mhz", "power_w", "power_limit_w", "temperature_c"),
        plot_peers="rack",
    ),
    _row(
        "job.hung",
        "Job hung",
        plots=("power_w", "utilization_pct", "sm_active_ratio", "tensor_active_ratio"),
    ),
    _link("link.down", "Link down", precedence=0),
    _link("link.flapping", "Link flapping", precedence=1),
    _link("link.errors", "Link errors", precedence=2),
    _link("link.degraded", "Link degraded", precedence=3),
    # A floor dries by itself.
    _row("coolant.leak", "Coolant leak", family="leak", gate="person", rung="person"),
    _cooling("coolant.pump", "Pump fault", precedence=0, plots=("speed_pct",)),
    _cooling("coolant.low_flow", "Low coolant flow", precedence=1),
    _cooling("coolant.pressure", "Coolant pressure", precedence=2),
    _cooling(
        "coolant.temperature",
        "Coolant temperature",
        precedence=3,
        plots=("supply_temperature_c", "return_temperature_c", "flow_lpm"),
    ),
    _cooling("coolant.anomaly", "Coolant anomaly", precedence=4),
    _row("coolant.quality", "Coolant quality"),
    _power("power.redundancy_lost", "Power redundancy lost", precedence=0, gate="healthy"),
    _power("power.overload", "Power overload", precedence=1, gate="check"),
    _row(
        "node.silent",
        "Node silent",
        gate="healthy",
        rung=None,
        blinds=True,
        evidence="rack",
        plot_peers="rack",
    ),
    _row("node.hardware_error", "Node hardware error", boot_grace=False, hardware_from="warning"),
    _row("node.misconfigured", "Node misconfigured", gate="check", rung=None),
    _row("node.repeat_offender", "Node repeat offender"),
    _row("telemetry.fault", "Telemetry fault", drains=False, blinds=True),
    _row("rackwatch.rule", "Rule failed", drains=False),
    _row("rackwatch.budget", "Drains wait for a budget"),
    _row("rackwatch.scheduler", "Scheduler failing"),
    _row("rackwatch.repair", "Repair in trouble"),
    _row("rackwatch.holds", "Old holds"),
)
KINDS = {kind.name: kind for kind in _ROWS}

LEAK = "coolant.leak"
REPEAT_OFFENDER = "node.repeat_offender"
SITE_KIND = re.compile(r"site\.[a-z0-9_.]+")  # One that a site's rule, pattern or alert names.


@lru_cache(maxsize=1024)
def kind_of(name: str) -> Kind:
    """Its row, or for a site's own kind what is usual in its group."""
    return KINDS.get(name) or _usual(name)


def check_kind(pattern: str) -> str:
    """Refuses a kind or pattern that fits nothing, unless it looks like a site's own group."""
    if not pattern or fnmatch.filter(KINDS, pattern):
        return pattern
    group, dot, _ = pattern.partition(".")
    if dot and not difflib.get_close_matches(group, _GROUPS, cutoff=0.7):
        return pattern
    close = difflib.get_close_matches(pattern, KINDS, n=1, cutoff=0.3) or ["gpu.*"]
    raise InputError(f"no kind of incident fits {pattern!r}; did you mean {close[0]!r}?")
