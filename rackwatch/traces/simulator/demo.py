"""What the demo plays: its cluster, its faults, and what Rackwatch may do about them."""

from rackwatch.core.settings.base import parse
from rackwatch.core.settings.site import Site
from rackwatch.traces.simulator.scenario import Fault, Scenario
from rackwatch.traces.simulator.simulation import Simulation

RACKS = 4
HISTORY_S = 150  # Sent at once, so that there is a healthy past to compare with.

_FAULTS = (
    f"gpu-lost:n025/gpu2@{HISTORY_S + 8}",
    # Heat takes a while to build up, so these start just before the live part.
    f"thermal-throttle:n004/gpu1@{HISTORY_S - 20}",
    f"low-flow:r03@{HISTORY_S - 10}",
    f"straggler:n060/gpu1@{HISTORY_S - 10}",
)
# A job is judged only live, in beats of 30 s. The usual three would keep a visitor waiting.
_RULES = {"gpu.straggler": {"for_s": 30}}
_ACTIONS = {
    "mode": "approve",  # So that the blocked rack leaves a person something to decide.
    "modes": {"gpu.lost": "auto"},
    "repair": {"mode": "auto"},
    "read_scheduler_s": 2,
}


def stage(live_from_ms: int) -> tuple[Simulation, Site]:
    """The site names no scheduler, pager or command: `StandIns` are its only ways to act."""
    start_ms, faults = live_from_ms - 1000 * HISTORY_S, tuple(map(Fault.parse, _FAULTS))
    simulation = Simulation(Scenario(racks=RACKS, start_ms=start_ms, faults=faults, churn=0))
    settings = simulation.cluster.site_settings() | {"rules": _RULES, "actions": _ACTIONS}
    return simulation, parse(Site, settings)
