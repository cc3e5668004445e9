"""The findings that hold now, indexed so that a change costs only its neighbourhood."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from operator import attrgetter

from rackwatch.control.state import State
from rackwatch.control.timers import Timers
from rackwatch.core.decisions import Tracked
from rackwatch.core.devices import owner_of
from rackwatch.core.findings import Finding, Place, Renewal
from rackwatch.core.kinds import kind_of
from rackwatch.core.topology import Topology

# A symptom waits this long for a shared cause to show, and one more reading if those are slow.
FOLD_MS = 10_000
MAX_INTERVAL_MS = 60_000

_STEADY_AFTER_MS, _STEADY_WITHIN_MS = 240_000, 30_000

Tag = tuple[str, str]  # Findings that share none can neither explain nor affect each other.
_SILENT: Tag = ("silent", "")

_bearing = attrgetter("kind", "severity", "place", "consequence")


def _wait_ms(finding: Finding) -> int:
    family = kind_of(finding.kind).family
    if family == "leak" or (finding.rule == "coolant.anomaly" and not finding.place.cdu):
        return 0  # A leak cannot wait, and a loop with no known CDU has nothing to wait for.
    if family == "hardware" or (finding.until_renewed and family == "link"):
        # Even these wait an instant if they may be the lesser part of a burst.
        return 0 if finding.severity == "critical" and not finding.consequence else 1000
    interval_ms = min(int(finding.interval_s * 1000), MAX_INTERVAL_MS)
    return FOLD_MS + (interval_ms if interval_ms > FOLD_MS else 0)


def _keeps_pace(known: Tracked, finding: Finding, now_ms: int) -> bool:
    """A condition that is repeated at the speed of time is live, however slow its node's clock."""
    passed_ms = now_ms - known.heard_ms
    drift_ms = finding.at_ms - known.finding.at_ms - passed_ms
    steady = passed_ms >= _STEADY_AFTER_MS and abs(drift_ms) <= _STEADY_WITHIN_MS
    return steady and not finding.until_renewed


class ActiveFindings:
    """The findings that hold now, by place and by incident.

    It is the only writer of `State.tracked`. Each change notes which other findings it could
    affect, and `unsettled` gives them.
    """

    def __init__(self, state: State, topology: Topology) -> None:
        self.timers = Timers()
        self.stirred: set[Place] = set()  # Where anything has changed, for the holds there.
        self._state, self._topology = state, topology
        self._index: defaultdict[Tag, set[str]] = defaultdict(set)
        self._unsettled: set[Tag] = set()
        for key, tracked in state.tracked.items():
            self._enter(key, tracked)
            self._unsettled.update(self._tags(tracked))

    def at(self, owner: str) -> list[Tracked]:
        """What is wrong with a node, rack or CDU, or anywhere under it."""
        return self._tagged(("place", owner))

    def of(self, incident_id: str) -> list[Tracked]:
        return self._tagged(("incident", incident_id))

    def _tagged(self, tag: Tag) -> list[Tracked]:
        return [self._state.tracked[key] for key in sorted(self._index.get(tag, ()))]

    def take(self, finding: Finding, watching: bool) -> None:
        """`watching` says that the detectors are not behind."""
        now_ms = self._state.now_ms
        known = self._state.tracked.get(finding.key)
        if not finding.firing:
            if known:
                self._withdraw(known)
            return
        if self._was_cleared(finding):
            return
        expires_ms = None if finding.lasts_s is None else now_ms + int(finding.lasts_s * 1000)
        at_ms = min(finding.at_ms, now_ms)  # A fast clock must not keep evidence young.
        if known is None or known.finding.shadow != finding.shadow:
            due_ms = now_ms + _wait_ms(finding)
            expires_ms = None if expires_ms is None else max(expires_ms, due_ms + 1)
            new = Tracked(finding, due_ms, expires_ms, None, False, at_ms, at_ms, now_ms)
            self._change(finding.key, new)
            return
        if known.finding.lasts_s is None and finding.lasts_s is not None:
            return  # A mild form of the code does not mend the fatal one before it.
        again = replace(
            known,
            finding=finding,
            expires_ms=expires_ms,
            began_ms=max(at_ms, known.began_ms) if finding.until_renewed else known.began_ms,
            true_ms=now_ms if watching and _keeps_pace(known, finding, now_ms) else at_ms,
            heard_ms=now_ms,
        )
        if _bearing(known.finding) == _bearing(finding):
            self.put(finding.key, again)
        else:
            self._change(finding.key, replace(again, began_ms=at_ms))

    def renew(self, renewal: Renewal) -> None:
        for tracked in self.at(owner_of(renewal.target)):
            finding = tracked.finding
            rebooted = finding.until_renewed and owner_of(finding.target) == renewal.target
            swapped = finding.target == renewal.target and finding.target != finding.place.node
            if (rebooted or swapped) and finding.at_ms < renewal.at_ms:
                self._withdraw(tracked)

    def clear(self, target: str, at_ms: int) -> int:
        """Forgets the findings on a device or an owner's devices, and says how many there were."""
        self._state.marks.note_clear(target, at_ms)
        near = (tracked.finding for tracked in self.at(owner_of(target)))
        own = [each for each in near if target in (each.target, owner_of(each.target))]
        for finding in own:
            self._change(finding.key, None)
        return len(own)

    def hurry(self) -> None:
        """Ends every wait for a shared cause."""
        for key, tracked in list(self._state.tracked.items()):
            if tracked.incident is None:
                self._change(key, replace(tracked, due_ms=self._state.now_ms))

    def put(self, key: str, tracked: Tracked | None) -> None:
        """For a change that cannot alter an incident."""
        if known := self._state.tracked.get(key):
            self.stirred.add(known.finding.place)
            for tag in self._tags(known):
                self._index[tag].discard(key)
                if not self._index[tag]:
                    del self._index[tag]
        self._state.track(key, tracked)
        if tracked:
            self._enter(key, tracked)

    def unsettled(self) -> tuple[set[str], set[str]]:
        """The keys of the findings, and the ids of the incidents, that a change may affect."""
        now_ms = self._state.now_ms
        for key in self.timers.take(now_ms):
            tracked = self._state.tracked.get(key)
            if tracked and tracked.expires_ms is not None and tracked.expires_ms <= now_ms:
                self._change(key, None)
            elif tracked and (tracked.incident is None or tracked.orphaned):
                self._unsettled.update(self._tags(tracked))
        frontier, self._unsettled = self._unsettled, set()
        # A large fleet always has silent nodes, which have nothing to do with each other.
        few = len(self._index.get(_SILENT, ())) < len(self._topology.rack_of_node) / 4
        reached = {_SILENT} if few else set()
        keys: set[str] = set()
        while frontier := frontier - reached:
            reached |= frontier
            found = {key for tag in frontier for key in self._index.get(tag, ())} - keys
            keys |= found
            frontier = {tag for key in found for tag in self._tags(self._state.tracked[key])}
        return keys, {name for sort, name in reached if sort == "incident"}

    def _was_cleared(self, finding: Finding) -> bool:
        cleared = map(self._state.marks.cleared_ms, (finding.target, owner_of(finding.target)))
        return any(at_ms is not None and finding.at_ms <= at_ms for at_ms in cleared)

    def _withdraw(self, tracked: Tracked) -> None:
        """One that was still waiting goes on to open, so that a backlog hides no fault."""
        now_ms = self._state.now_ms
        expires_ms = now_ms if tracked.incident else max(tracked.due_ms, now_ms) + 1
        self._change(tracked.finding.key, replace(tracked, expires_ms=expires_ms))

    def _change(self, key: str, tracked: Tracked | None) -> None:
        for each in filter(None, (self._state.tracked.get(key), tracked)):
            self._unsettled.update(self._tags(each))
        self.put(key, tracked)

    def _enter(self, key: str, tracked: Tracked) -> None:
        self.stirred.add(tracked.finding.place)
        for tag in self._tags(tracked):
            self._index[tag].add(key)
        self.timers.add(tracked.expires_ms, key)
        if tracked.due_ms > self._state.now_ms:
            self.timers.add(tracked.due_ms, key)

    def _tags(self, tracked: Tracked) -> Iterator[Tag]:
        """Every way in which `causes.explain` can relate one finding to another."""
        finding, place = tracked.finding, tracked.finding.place
        for name in {owner_of(finding.target), place.node, place.rack, place.cdu} - {""}:
            yield "place", name
        if kind_of(finding.kind).family == "link" and (place.switch or place.rack):
            yield "fabric", place.switch or self._topology.domain(place.rack)
        if finding.signal.startswith("silent "):
            yield _SILENT
        if tracked.incident:
            yield "incident", tracked.incident
