"""Scores incidents against what really happened."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from rackwatch.core.arrays import Bools, Ints
from rackwatch.core.devices import owner_of
from rackwatch.core.incidents import Action, Incident
from rackwatch.core.topology import Topology
from rackwatch.traces.simulator import Label


@dataclass(frozen=True)
class Outcome:
    label: Label
    incidents: list[Incident]  # All that the fault can account for.

    @property
    def hit(self) -> Incident | None:
        """The incident, if there is exactly one and it has the right kind and target.

        One on a job must also name the GPU at fault, or its node.
        """
        if len(self.incidents) != 1:
            return None
        [incident] = self.incidents
        # A shelf's trouble is reported on its rack, with the shelf as a member.
        shelf = incident.kind.startswith("power.") and self.label.target in incident.members
        named = incident.target == self.label.target or shelf
        if culprit := self.label.culprit:
            words = re.findall(r"[\w/]+", incident.summary)
            named = named and (culprit in words or owner_of(culprit) in words)
        return incident if named and incident.kind == self.label.kind else None


def reaches(topology: Topology, cause: str, device: str) -> bool:
    """Whether a fault at `cause` can show on `device`."""
    if "/" in cause and owner_of(cause) not in topology.racks:
        return device in (cause, owner_of(cause))
    place = topology.place(device, "gpu")
    return owner_of(cause) in (owner_of(device), place.rack, place.cdu)


def attribute(
    labels: Iterable[Label], incidents: Sequence[Incident], topology: Topology
) -> tuple[list[Outcome], list[Incident]]:
    """Each fault's incidents, and those that no fault accounts for. `info` needs no excuse."""
    outcomes = []
    for label in labels:
        informative = label.kind == "gpu.application_error"
        own = [
            each
            for each in incidents
            if each.opened_ms >= label.start_ms
            and (each.severity == "info") == informative
            and (
                each.target == label.target
                or reaches(topology, label.culprit or label.target, each.target)
            )
        ]
        outcomes.append(Outcome(label, own))
    explained = {each.id for outcome in outcomes for each in outcome.incidents}
    return outcomes, [i for i in incidents if i.id not in explained and i.severity != "info"]


def false_drains(
    labels: Sequence[Label], actions: Iterable[Action], topology: Topology
) -> list[Action]:
    """Drains of anything that no fault had reached. A GPU's fault excuses only its own node."""
    return [
        action
        for action in actions
        if action.type == "drain"
        and not any(
            action.at_ms >= label.start_ms and reaches(topology, label.target, action.target)
            for label in labels
        )
    ]


def alarmed(incidents: Iterable[Incident], time_ms: Ints) -> Bools:
    """For each instant, whether an incident of warning or above was open."""
    alarm = np.zeros(len(time_ms), bool)
    for each in incidents:
        if each.severity != "info":
            end_ms = np.inf if each.resolved_ms is None else each.resolved_ms
            alarm |= (time_ms >= each.opened_ms) & (time_ms < end_ms)
    return alarm
