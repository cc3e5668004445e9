"""Holds what a run found against the faults that its workload was given."""

from collections.abc import Iterable

from rackwatch.core.devices import owner_of
from rackwatch.traces.simulator import FAULT_TYPES
from rackwatch.traces.simulator.workloads import Workload

# The longest that each takes to be found at 1 Hz, from docs/scorecard.md, and a little more.
_FOUND_WITHIN_S = {"hw-slowdown": 45, "power-brake": 25, "nvlink-errors": 36}
_LOGGED_WITHIN_S = 2
_CALLS_FOR_A_HOLD = ("ecc-uncorrected", "gpu-lost")


def check_found(workload: Workload, seconds: int, found: Iterable[tuple[str, str]]) -> dict:
    """`found` has kinds and targets. A run need not find a fault that it is too short for."""
    given = {(FAULT_TYPES[f.name].kind, f.target): f for f in workload.scenario.faults}
    due, found = _due(workload, seconds), set(found)
    missed = sorted(each for each, fault in given.items() if fault in due and each not in found)
    false = sorted(found.difference(given))
    return {
        f"Each of {len(due)} faults was found" + _but(missed): not missed,
        "Nothing else was found" + _but(false): not false,
    }


def check_held(workload: Workload, seconds: int, held: Iterable[str]) -> dict:
    fatal = (each for each in _due(workload, seconds) if each.name in _CALLS_FOR_A_HOLD)
    wrong = sorted({owner_of(each.target) for each in fatal}.difference(held))
    return {"Each node with a fatal fault has a hold" + _but(wrong): not wrong}


def _due(workload: Workload, seconds: int) -> list:
    return [
        fault
        for fault in workload.scenario.faults
        if fault.start_s + _FOUND_WITHIN_S.get(fault.name, _LOGGED_WITHIN_S) <= seconds
    ]


def _but(exceptions: list) -> str:
    return f", but {exceptions[:10]}" if exceptions else ""
