"""Keeps the incidents in line with the findings, and notes the drains that each calls for."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from rackwatch.control.cluster_view import ClusterView
from rackwatch.control.incidents.active_findings import ActiveFindings
from rackwatch.control.incidents.causes import Cause, Groups, Scope, explain, own_cause
from rackwatch.control.incidents.summary import describe, is_grave
from rackwatch.control.state import State
from rackwatch.core.decisions import Tracked
from rackwatch.core.findings import Finding
from rackwatch.core.incidents import Incident
from rackwatch.core.kinds import kind_of
from rackwatch.core.topology import Topology

# When a cause clears, its symptoms get this long to follow: hot metal takes time to cool.
LINGER_MS = 180_000

_PLANT_FAMILIES = ("cooling", "leak", "power", "slowdown")

Grounds = dict[str, list[str]]  # The keys of findings, by what they are grounds for.


class IncidentLifecycle:
    """The part of the controller that opens, updates, merges and resolves incidents.

    After `settle`, each cause that has done its waiting has exactly one open incident, and
    `wanted` has every drain that the open incidents call for.
    """

    def __init__(self, state: State, view: ClusterView) -> None:
        self.findings = ActiveFindings(state, view)
        self.wanted: dict[str, Grounds] = {}  # By node or rack, and then by incident.
        # What has been looked at since the controller last emptied these.
        self.incidents: dict[str, Incident] = {}
        self.targets: set[str] = set()
        self._state, self._view, self._topology = state, view, view.topology

    def settle(self) -> None:
        state = self._state
        keys, incident_ids = self.findings.unsettled()
        near = [state.open[each] for each in sorted(incident_ids) if each in state.open]
        for incident in near:
            self._want(incident, {})
        absorbed: dict[str, str] = {}
        keys = {key for key in sorted(keys) if not self._set_aside(state.tracked[key])}
        findings = [state.tracked[key].finding for key in keys]
        for shadow in {finding.shadow for finding in findings}:
            by_cause = {each.cause: each for each in near if each.shadow == shadow}
            groups = self._in_their_crowds(self._explain(f for f in findings if f.shadow == shadow))
            for cause in sorted(groups, reverse=True):
                self._file(cause, groups[cause], by_cause.get(cause.key), absorbed)
        needed = {state.tracked[key].incident for key in keys}
        for incident in near:
            if incident.id not in needed:
                merged_into = absorbed.get(incident.id)
                self._put(replace(incident, resolved_ms=state.now_ms, merged_into=merged_into))
        self._file_history()

    def _explain(self, findings: Iterable[Finding]) -> Groups:
        return explain(findings, self._topology, self._view.reporting)

    def _in_their_crowds(self, groups: Groups) -> Groups:
        """Mending some of a rack's failed parts makes no new faults of the rest."""
        state, kept = self._state, defaultdict[Cause, list[Finding]](list)
        for cause, findings in groups.items():
            filed = (state.tracked[each.key].incident for each in findings)
            causes = (Cause.parse(state.open[each].cause) for each in filed if each)
            crowds = (c for c in causes if (c.scope, c.family) == (Scope.RACK_CROWD, "hardware"))
            is_part = cause.family == "hardware" and cause.scope < Scope.RACK_CROWD
            kept[next(crowds, cause) if is_part else cause] += findings
        return kept

    def _set_aside(self, tracked: Tracked) -> bool:
        """Whether it is the silence of a node that somebody means to be off, which is no incident.

        It stays known, in case the node is put back in service and still says nothing.
        """
        finding = tracked.finding
        if finding.kind != "node.silent":
            return False
        hold = self._state.holds.get(finding.target)
        away = (hold and hold.mending.is_rebooting) or self._view.is_away(finding.target)
        if not away:
            return away is None and not tracked.incident
        gone = self._view.has_left(finding.target)
        if gone or tracked.incident:
            alone = replace(tracked, incident=None, orphaned=False)
            self.findings.put(finding.key, None if gone else alone)
        return True

    def _file_history(self) -> None:
        """Records what was over before it was heard of, under its own dates. Nothing follows."""
        history = sorted(self.findings.history, key=lambda each: (each.shadow, each.at_ms))
        self.findings.history.clear()
        for spell in _spells(history):
            for cause, findings in self._explain(spell).items():
                incident = describe(None, cause, findings, min(each.at_ms for each in findings))
                ended_ms = max(each.ended_ms or 0 for each in findings)
                self._state.put(replace(incident, resolved_ms=ended_ms))

    def _put(self, incident: Incident) -> None:
        before = self._state.open.get(incident.id)
        if incident != before:
            incident = replace(incident, revision=before.revision + 1 if before else 1)
            self._state.put(incident)
        self.incidents[incident.id] = incident

    def _file(
        self,
        cause: Cause,
        findings: list[Finding],
        before: Incident | None,
        absorbed: dict[str, str],
    ) -> None:
        """Opens or updates the cause's incident. `absorbed` gains those that it explains."""
        state = self._state
        group = [self._orphan_if_left(state.tracked[finding.key], cause) for finding in findings]
        # What has an incident already has done its waiting.
        if before is None and not any(
            t.due_ms <= state.now_ms or (t.incident and not t.orphaned) for t in group
        ):
            self._keep_wanting(cause, group)
            return
        incident = describe(before, cause, findings, state.now_ms)
        grounds = {} if incident.shadow else _drains(cause, findings, self._topology)
        incident = replace(incident, holds=tuple(dict.fromkeys((*incident.holds, *grounds))))
        self._put(incident)
        self._want(incident, grounds)
        for tracked in group:
            if tracked.incident != incident.id or tracked.orphaned:
                if tracked.incident and not tracked.orphaned:
                    absorbed[tracked.incident] = incident.id
                joined = replace(tracked, incident=incident.id, orphaned=False, due_ms=state.now_ms)
                if not tracked.incident:  # Nobody can have accepted what nobody has been shown.
                    joined = replace(joined, began_ms=state.now_ms)
                self.findings.put(tracked.finding.key, joined)

    def _want(self, incident: Incident, grounds: Grounds) -> None:
        self.targets.update(incident.holds)
        for target in incident.holds:
            by_incident = self.wanted.pop(target, {})
            by_incident.pop(incident.id, None)
            if target in grounds:
                by_incident[incident.id] = grounds[target]
            if by_incident:
                self.wanted[target] = by_incident

    def _keep_wanting(self, cause: Cause, waiting: list[Tracked]) -> None:
        """Failed parts will not follow their crowd, so their drains stay wanted meanwhile."""
        for tracked in waiting:
            if tracked.incident and cause.family == "hardware":
                holds = self._state.open[tracked.incident].holds
                for target, keys in _drains(cause, [tracked.finding], self._topology).items():
                    if target in holds:
                        by_incident = self.wanted.setdefault(target, {})
                        by_incident.setdefault(tracked.incident, []).extend(keys)

    def _orphan_if_left(self, tracked: Tracked, cause: Cause) -> Tracked:
        """Marks a finding whose cause has gone, as against one whose cause has been explained."""
        if tracked.incident is None or tracked.orphaned:
            return tracked
        old = Cause.parse(self._state.open[tracked.incident].cause)
        own = own_cause(tracked.finding)
        explained = cause.scope > old.scope or (
            cause.scope == old.scope and cause != own and _outranks(cause)
        )
        if old in (cause, own) or explained:
            return tracked
        orphan = replace(tracked, orphaned=True, due_ms=self._state.now_ms + LINGER_MS)
        self.findings.put(tracked.finding.key, orphan)
        return orphan


def _spells(history: Sequence[Finding]) -> Iterator[list[Finding]]:
    """Runs of findings that overlap in time, and so may share a cause."""
    spell: list[Finding] = []
    end_ms = 0
    for finding in history:
        if spell and (finding.at_ms > end_ms or finding.shadow != spell[0].shadow):
            yield spell
            spell, end_ms = [], 0
        spell.append(finding)
        end_ms = max(end_ms, finding.ended_ms or 0)
    if spell:
        yield spell


def _outranks(cause: Cause) -> bool:
    """Whether one cause can explain another of its own reach."""
    return cause.scope == Scope.DEVICE or cause.family == "leak"


def _drains(cause: Cause, findings: Sequence[Finding], topology: Topology) -> Grounds:
    """Cooling and power reach a whole rack; failed parts are only where they are."""
    grounds: Grounds = defaultdict(list)
    by_rack = cause.scope >= Scope.RACK_CROWD and cause.family in _PLANT_FAMILIES
    for finding in findings:
        place = finding.place
        if cause.scope == Scope.SITE or not (finding.may_drain and kind_of(finding.kind).drains):
            continue
        if not is_grave(finding, cause) or not topology.is_active(place.node):
            continue
        # A site's own kind may be of anything, so it takes racks only if the site has said so.
        of_plant = bool(finding.drains) and not place.node
        if cause.scope == Scope.CDU and own_cause(finding).scope == Scope.CDU:
            targets = [rack.name for rack in topology.racks_of_cdu.get(cause.target, ())]
        elif of_plant and not place.rack:
            targets = [rack.name for rack in topology.racks_of_cdu.get(place.cdu, ())]
        else:
            targets = [place.rack if by_rack or of_plant else place.node]
        for target in filter(None, targets):
            grounds[target].append(finding.key)
    return grounds
