"""Holds what a run found against the faults that its workload was given."""

from collections.abc import Iterable

from rackwatch.core.devices import owner_of
from rackwatch.traces.simulator import FAULT_TYPES, Fault
from rackwatch.traces.simulator.workloads import Workload

# The longest that each takes to be found, from docs/scorecard.md, and a little more. An agent
# reports a lost GPU's Xid at once, but in a scrape the GPU is only missing.
_FOUND_WITHIN_S = {"hw-slowdown": 45, "power-brake": 25, "nvlink-errors": 36}
_FOUND_IN_SCRAPES_WITHIN_S = {"gpu-lost": 46}
_FATAL_FOUND_WITHIN_S = 2
_SCRAPES_TO_WAIT = 3
_FATAL = ("ecc-uncorrected", "gpu-lost")
_SLOWING = ("hw-slowdown", "power-brake")


class Faults:
    """A run's faults. It need not find one that it is too short for."""

    def __init__(self, workload: Workload, seconds: int, interval_s: int = 1) -> None:
        self._given = workload.scenario.faults
        within_s = _FOUND_WITHIN_S | (_FOUND_IN_SCRAPES_WITHIN_S if interval_s > 1 else {})
        left_s = seconds - _SCRAPES_TO_WAIT * (interval_s - 1)
        self._due = [
            fault
            for fault in self._given
            if fault.start_s + within_s.get(fault.name, _FATAL_FOUND_WITHIN_S) <= left_s
        ]

    def check_found(self, found: Iterable[tuple[str, str]]) -> dict[str, bool]:
        """Takes the kind and the target of each incident."""
        found = set(found)
        missed, false = _named(self._due) - found, found - _named(self._given)
        return {
            f"Each of {len(self._due)} faults was found{_but(missed)}": not missed,
            f"Nothing else was found{_but(false)}": not false,
        }

    def check_findings(self, found: Iterable[tuple[str, str]]) -> dict[str, bool]:
        """A slowed GPU also straggles: that finding is true, and joins its fault's incident."""
        symptoms = {("gpu.straggler", each.target) for each in self._given if each.name in _SLOWING}
        return self.check_found(set(found) - symptoms)

    def check_held(self, held: Iterable[str]) -> dict[str, bool]:
        free = {owner_of(each.target) for each in self._due if each.name in _FATAL} - set(held)
        return {f"Each node with a fatal fault has a hold{_but(free)}": not free}


def _named(faults: Iterable[Fault]) -> set[tuple[str, str]]:
    return {(FAULT_TYPES[fault.name].kind, fault.target) for fault in faults}


def _but(exceptions: set) -> str:
    return f", but {sorted(exceptions)[:10]}" if exceptions else ""
