"""The findings that hold now, indexed so that a change costs only its neighbourhood."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace
from operator import attrgetter

from rackwatch.control.cluster_view import ClusterView
from rackwatch.control.incidents.causes import stops_jobs
from rackwatch.control.state import State
from rackwatch.control.timers import Timers
from rackwatch.core.decisions import Tracked
from rackwatch.core.devices import owner_of
from rackwatch.core.findings import Finding, Place, Renewal, dating_of, no_later_than, precedes
from rackwatch.core.kinds import kind_of

# A symptom waits this long for a shared cause to show, and one more reading if those are slow.
FOLD_MS = 10_000
MAX_INTERVAL_MS = 60_000

SAME_FAULT_MS = 600_000  # After a longer quiet, an event tells of a new fault.
LEASE_MS = 900_000  # How long a condition that is in doubt has to be found again.
_FOUND_AGAIN_MS = 120_000  # A new detector takes no longer to find a condition that never ended.

Tag = tuple[str, str]  # Findings that share none can neither explain nor affect each other.
_SILENT: Tag = ("silent", "")

_bearing = attrgetter("kind", "severity", "place", "consequence", "drains")


def _wait_ms(finding: Finding) -> int:
    family = kind_of(finding.kind).family
    if family == "leak" or (finding.rule == "coolant.anomaly" and not finding.place.cdu):
        return 0  # A leak cannot wait, and a loop with no known CDU has nothing to wait for.
    if family == "hardware" or (finding.until_renewed and family == "link"):
        # Even these wait an instant if they may be the lesser part of a burst.
        return 0 if finding.severity == "critical" and not finding.consequence else 1000
    interval_ms = min(int(finding.interval_s * 1000), MAX_INTERVAL_MS)
    return FOLD_MS + (interval_ms if interval_ms > FOLD_MS else 0)


def _recurs(known: Tracked, now_ms: int) -> bool:
    """Whether hearing of it again tells of a new fault, and not of the same one going on."""
    finding = known.finding
    if known.withdrawn and known.expires_ms is not None:
        return now_ms > known.expires_ms - LEASE_MS + _FOUND_AGAIN_MS
    # A GPU cannot fall off the bus again unless it has come back.
    quiet = now_ms - known.heard_ms > SAME_FAULT_MS
    return finding.until_renewed and (quiet or finding.signal == "xid.79")


def _is_unwatched(tracked: Tracked, owner: str) -> bool:
    """Whether it is a condition of this owner's, which only its detector could withdraw."""
    finding = tracked.finding
    is_condition = tracked.expires_ms is None and not finding.until_renewed
    return is_condition and owner_of(finding.target) == owner


class ActiveFindings:
    """The findings that hold now, by place and by incident.

    It is the only writer of `State.tracked`. Each change notes which other findings it could
    affect, and `unsettled` gives them.
    """

    def __init__(self, state: State, view: ClusterView) -> None:
        self.timers = Timers()
        self.stirred: set[Place] = set()  # Where anything has changed, for the holds there.
        self.history: list[Finding] = []  # Those that were over when they came, until filed.
        self._state, self._view = state, view
        self._index: defaultdict[Tag, set[str]] = defaultdict(set)
        self._unsettled: set[Tag] = set()
        for key, tracked in state.tracked.items():
            self._enter(key, tracked)
            self._unsettled.update(self._tags(tracked))

    def at(self, owner: str) -> list[Tracked]:
        """What is wrong with a node, rack or CDU, or anywhere under it."""
        return self._tagged(("place", owner))

    @property
    def silent_count(self) -> int:
        return len(self._index.get(_SILENT, ()))

    def of(self, incident_id: str) -> list[Tracked]:
        return self._tagged(("incident", incident_id))

    def _tagged(self, tag: Tag) -> list[Tracked]:
        return [self._state.tracked[key] for key in sorted(self._index.get(tag, ()))]

    def take(self, finding: Finding) -> None:
        now_ms = self._state.now_ms
        known = self._state.tracked.get(finding.key)
        if not finding.firing:
            if known:
                self._withdraw(known)
            return
        finding = no_later_than(finding, now_ms)
        if self._was_cleared(finding):
            return
        if (ended_ms := self._ended_ms(finding)) is not None:
            if not known:
                self.history.append(replace(finding, ended_ms=ended_ms))
            return
        expires_ms = None if finding.lasts_s is None else now_ms + int(finding.lasts_s * 1000)
        true_ms = min(dating_of(finding).true_ms, now_ms)
        if known is None or known.finding.shadow != finding.shadow:
            due_ms = now_ms + _wait_ms(finding)
            expires_ms = None if expires_ms is None else max(expires_ms, due_ms + 1)
            new = Tracked(finding, due_ms, expires_ms, None, False, now_ms, true_ms, now_ms)
            self._change(finding.key, new)
            return
        if known.finding.lasts_s is None and finding.lasts_s is not None:
            return  # A mild form of the code does not mend the fatal one before it.
        again = replace(
            known, finding=finding, expires_ms=expires_ms, true_ms=true_ms, heard_ms=now_ms
        )
        if finding.until_renewed and true_ms < known.true_ms and again.age_ms > known.age_ms:
            return  # Nor does an earlier one, from history, make it old.
        if _bearing(known.finding) != _bearing(finding):
            self._change(finding.key, replace(again, began_ms=now_ms))
        elif finding.signal.startswith("silent "):  # When it began decides what it is part of.
            self._change(finding.key, again)
        else:
            self.put(
                finding.key, replace(again, began_ms=now_ms) if _recurs(known, now_ms) else again
            )

    def renew(self, renewal: Renewal) -> list[Finding]:
        """Returns the findings that it ends."""
        ended = []
        for tracked in self.at(owner_of(renewal.target)):
            finding = tracked.finding
            earlier = renewal.change == "gone" or precedes(finding, renewal, self._state.now_ms)
            if renewal.ends(finding) and earlier:
                self._withdraw(tracked)
                ended.append(finding)
            elif renewal.change == "met" and _is_unwatched(tracked, renewal.target):
                self.put(finding.key, replace(tracked, expires_ms=self._state.now_ms + LEASE_MS))
        return ended

    def take_reset(self, device: str) -> None:
        """For a reset that we have just made, which so came after all that is known of it."""
        reset = Renewal(self._state.now_ms, device, "reset")
        for tracked in (each for each in self.at(owner_of(device)) if reset.ends(each.finding)):
            self._withdraw(tracked)

    def backdate(self, tracked: Tracked, began_ms: int) -> None:
        """It shows a fault that began earlier."""
        self.put(tracked.finding.key, replace(tracked, began_ms=began_ms))

    def unsettle_silent(self, nodes: Iterable[str] | None) -> None:
        """Has these nodes' silence looked at again, or with None every node's."""
        for key in self._index.get(_SILENT, ()) if nodes is None else ():
            self._unsettled.update(self._tags(self._state.tracked[key]))
        self._unsettled.update(("place", node) for node in nodes or ())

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
        few = self.silent_count < self._view.reporting / 4
        reached = {_SILENT} if few else set()
        keys: set[str] = set()
        while frontier := frontier - reached:
            reached |= frontier
            found = {key for tag in frontier for key in self._index.get(tag, ())} - keys
            keys |= found
            frontier = {tag for key in found for tag in self._tags(self._state.tracked[key])}
        return keys, {name for sort, name in reached if sort == "incident"}

    def _was_cleared(self, finding: Finding) -> bool:
        """What only looks older than the clear may be new, from a clock that is slow."""
        cleared = map(self._state.marks.cleared_ms, (finding.target, owner_of(finding.target)))
        dating = dating_of(finding)
        return dating.certain and any(ms is not None and dating.true_ms <= ms for ms in cleared)

    def _ended_ms(self, finding: Finding) -> int | None:
        """An event may come after news of the boot that ended it."""
        boot = self._state.marks.boot(owner_of(finding.target))
        if finding.ended_ms is None and boot and boot.ends(finding):
            earlier = precedes(finding, boot, self._state.now_ms)
            return max(boot.at_ms, finding.at_ms) if earlier else None
        return finding.ended_ms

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
            yield "fabric", place.switch or self._view.topology.domain(place.rack)
        if kind_of(finding.kind).reach == "job" or stops_jobs(finding):
            yield from (("job", job) for job in finding.jobs)
        if finding.signal.startswith("silent "):
            yield _SILENT
        if tracked.incident:
            yield "incident", tracked.incident
