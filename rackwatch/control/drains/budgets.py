"""Limits on how much may be drained without a person."""

from collections import defaultdict
from dataclasses import dataclass

from rackwatch.control.cluster_view import ClusterView
from rackwatch.control.drains.guards import Refusal
from rackwatch.control.state import State
from rackwatch.core.holds import Hold


@dataclass(frozen=True, slots=True)
class _Usage:
    """Holds are by id, so that a retry can leave itself out."""

    held: dict[str, int]  # The nodes of each unconfirmed hold.
    out: set[str]  # Nodes.
    by_domain: defaultdict[str, dict[str, int]]
    landing: defaultdict[str, set[str]]  # By scope: the drains that may land at any moment.


class Budgets:
    """The guards that count: how many nodes and racks are out, and how fast they went.

    A planned drain is weighed against real and planned ones, and a real one only against real. A
    drain counts against a rate for as long as it is tried, and for a window from when it lands.
    `held` and `domain` stop a runaway, so they count only recent holds that nobody has confirmed.
    `out` caps the total.
    """

    def __init__(self, state: State, view: ClusterView) -> None:
        self._state, self._view = state, view
        self._usage: dict[bool, _Usage] = {}

    def recount(self) -> None:
        """To be called when a node goes out of service or comes back."""
        self._usage.clear()

    def spend(self, hold: Hold, planned: bool) -> None:
        limits, now_ms = self._view.settings.budgets, self._state.now_ms
        window_s = limits.racks_window_s if hold.scope == "rack" else limits.nodes_window_s
        if hold.covered or hold.retakes or not self._view.topology.is_active(hold.target):
            return
        marks = self._state.marks
        marks.count_drain(hold, planned, now_ms, now_ms + int(window_s * 1000))
        if not hold.approved_by:
            marks.note_unconfirmed(hold, now_ms, now_ms + int(limits.held_window_s * 1000))

    def recall(self, hold: Hold) -> None:
        """Counts a hold that was made under a lost log, from when it last changed its state."""
        limits, marks = self._view.settings.budgets, self._state.marks
        if not (hold.is_real or hold.retakes) or hold.covered:
            return
        window_s = limits.racks_window_s if hold.scope == "rack" else limits.nodes_window_s
        marks.count_drain(hold, False, hold.since_ms, hold.since_ms + int(window_s * 1000))
        if not hold.approved_by:
            until_ms = hold.since_ms + int(limits.held_window_s * 1000)
            marks.note_unconfirmed(hold, hold.since_ms, until_ms)

    def count_repairs(self, hold: Hold) -> None:
        """Counts each step that was begun, and takes back any that turned out to do nothing."""
        limits, marks = self._view.settings.repair.budget, self._state.marks
        for number, repair in enumerate(hold.mending.repairs):
            if not repair.was_taken:
                marks.uncount_repair(hold, number)
                continue
            at_ms = min(repair.started_ms, self._state.now_ms)
            node_until_ms = at_ms + int(limits.per_node_window_s * 1000)
            site_until_ms = None if repair.by_hand else at_ms + int(limits.window_s * 1000)
            marks.count_repair(hold, number, at_ms, node_until_ms, site_until_ms)

    def refund(self, hold: Hold) -> None:
        """For a drain that the scheduler shows never landed."""
        self._state.marks.uncount_drain(hold)

    def refusal(self, hold: Hold, planned: bool) -> Refusal | None:
        limits = self._view.settings.budgets
        marks, usage = self._state.marks, self._used(planned)
        recent = {
            name for each in {False, planned} for name in marks.recent_drains(hold.scope, each)
        }
        recent |= usage.landing[hold.scope]
        recent.discard(hold.id)
        if hold.scope == "rack" and len(recent) >= limits.racks:
            minutes = limits.racks_window_s / 60
            return _spent("racks", f"{_some(limits.racks, 'rack')} in {minutes:g} minutes")
        if not (count := self._counted_nodes(hold)):
            return None
        fleet = self._view.fleet
        most_held, most_out = (
            max(limits.floor_nodes, int(fleet * pct / 100))
            for pct in (limits.held_pct, limits.out_pct)
        )
        if _besides(usage.held, hold.id) + count > most_held:
            return _spent("held", f"{_some(most_held, 'node')} of {fleet} held at once")
        if len(usage.out) + len(set(hold.nodes) - usage.out) > most_out:
            return _spent("out", f"{_some(most_out, 'node')} of {fleet} out for any reason")
        if (
            hold.domain
            and _besides(usage.by_domain[hold.domain], hold.id) + count > limits.per_domain
        ):
            return _spent("domain", f"{_some(limits.per_domain, 'node')} held in {hold.domain}")
        if (len(recent) if hold.scope == "node" else 0) + count > limits.nodes:
            minutes = limits.nodes_window_s / 60
            return _spent("rate", f"{_some(limits.nodes, 'node')} in {minutes:g} minutes")
        return None

    def _counted_nodes(self, hold: Hold) -> int:
        """A rack goes as one only if the site file lists its nodes. Guessed ones count singly."""
        rack = self._view.topology.racks.get(hold.target)
        return 0 if hold.scope == "rack" and rack and rack.nodes else len(hold.nodes)

    def _used(self, planned: bool) -> _Usage:
        if planned not in self._usage:
            is_active, marks = self._view.topology.is_active, self._state.marks
            holds = [
                each
                for each in self._state.holds.values()
                if each.retakes or (each.is_out if planned else each.is_real)
            ]
            out = {node for hold in holds for node in hold.nodes if is_active(node)}
            out |= self._view.nodes_out()
            usage = self._usage[planned] = _Usage({}, out, defaultdict(dict), defaultdict(set))
            for hold in (each for each in holds if is_active(each.target)):
                landing = hold.state == "draining" and not hold.covered and not hold.retakes
                if marks.is_unconfirmed(hold) or (landing and not hold.approved_by):
                    count = self._counted_nodes(hold)
                    usage.held[hold.id] = usage.by_domain[hold.domain][hold.id] = count
                if landing:
                    usage.landing[hold.scope].add(hold.id)
        return self._usage[planned]


def _besides(counts: dict[str, int], own: str) -> int:
    return sum(counts.values()) - counts.get(own, 0)


def _some(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"


def _spent(guard: str, limit: str) -> Refusal:
    return Refusal(guard, f"the budget of {limit} is spent")
