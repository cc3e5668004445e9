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

    held: set[str]
    out: set[str]  # Nodes.
    by_domain: defaultdict[str, set[str]]
    landing: defaultdict[str, set[str]]  # By scope: the drains that may land at any moment.


class Budgets:
    """The guards that count: how many nodes and racks are out, and how fast they went.

    A planned drain is weighed against real and planned ones, and a real one only against real. A
    drain counts against a rate for as long as it is tried, and for a window from when it lands.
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
        if not hold.covered and self._view.topology.is_active(hold.target):
            self._state.marks.count_drain(hold, planned, now_ms, now_ms + int(window_s * 1000))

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
        if hold.scope == "rack":
            limit = f"{_some(limits.racks, 'rack')} in {limits.racks_window_s / 60:g} minutes"
            return _spent("racks", limit) if len(recent) >= limits.racks else None
        fleet = self._view.fleet
        most_held, most_out = (
            max(limits.floor_nodes, int(fleet * pct / 100))
            for pct in (limits.held_pct, limits.out_pct)
        )
        if _besides(usage.held, hold.id) >= most_held:
            return _spent("held", f"{_some(most_held, 'node')} of {fleet} held at once")
        if _besides(usage.out, hold.target) >= most_out:
            return _spent("out", f"{_some(most_out, 'node')} of {fleet} out for any reason")
        if hold.domain and _besides(usage.by_domain[hold.domain], hold.id) >= limits.per_domain:
            return _spent("domain", f"{_some(limits.per_domain, 'node')} held in {hold.domain}")
        if len(recent) >= limits.nodes:
            minutes = limits.nodes_window_s / 60
            return _spent("rate", f"{_some(limits.nodes, 'node')} in {minutes:g} minutes")
        return None

    def _used(self, planned: bool) -> _Usage:
        if planned not in self._usage:
            is_active = self._view.topology.is_active
            holds = [h for h in self._state.holds.values() if (h.is_out if planned else h.is_real)]
            out = {node for hold in holds for node in hold.nodes if is_active(node)}
            out |= self._view.nodes_out()
            usage = self._usage[planned] = _Usage(set(), out, defaultdict(set), defaultdict(set))
            for hold in (each for each in holds if is_active(each.target)):
                if hold.scope == "node":
                    usage.held.add(hold.id)
                    usage.by_domain[hold.domain].add(hold.id)
                if hold.state == "draining" and not hold.covered:
                    usage.landing[hold.scope].add(hold.id)
        return self._usage[planned]


def _besides(names: set[str], own: str) -> int:
    return len(names) - (own in names)


def _some(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"


def _spent(guard: str, limit: str) -> Refusal:
    return Refusal(guard, f"the budget of {limit} is spent")
