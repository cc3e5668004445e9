"""Keeps holds true to what the scheduler shows."""

from collections.abc import Iterator

from rackwatch.control.cluster_view import ClusterView
from rackwatch.control.drains import overlap, transitions
from rackwatch.control.state import State
from rackwatch.core.commands import Command, Receipt, as_typed
from rackwatch.core.findings import stable_id
from rackwatch.core.holds import Hold


def reconcile(hold: Hold, state: State, view: ClusterView) -> Hold:
    """Follows what people have done in the scheduler, and never undoes it."""
    now_ms = state.now_ms
    if not view.sees_nodes or view.unreadable(now_ms):
        return hold
    ours = view.having("ours", hold.nodes)
    if hold.state == "waiting" and overlap.took_effect(hold, state, view):
        return transitions.retake(hold, ours, now_ms)
    resumed = view.having("in_service", (*hold.taken, *hold.theirs))
    nodes = tuple(node for node in hold.nodes if node not in resumed)
    if (resumed and not nodes) or (hold.taken and not ours):
        why = "resumed" if resumed else "taken over or removed"
        state.marks.overrule(hold.target, now_ms)
        _audit(hold, f"{hold.target} was {why} in the scheduler", state)
        return transitions.end(hold, f"it was {why} in the scheduler", now_ms)
    if resumed:
        _audit(hold, f"{len(resumed)} of its nodes were resumed in the scheduler", state)
    return transitions.follow_scheduler(hold, nodes, ours, view.having("theirs", nodes))


def strays(state: State, view: ClusterView) -> Iterator[Hold]:
    """A hold for each drain of ours that none explains, as after a lost log."""
    topology, now_ms = view.topology, state.now_ms
    ours = view.having("ours", tuple(view.reading.out))
    known = {node for hold in state.holds.values() if hold.is_real for node in hold.nodes}
    for node in sorted(set(ours) - known):
        cause = "the scheduler has a drain of ours that the log does not explain"
        hold = state.holds.get(node) or transitions.open_node(
            node, topology.place(node, "host"), topology, cause, "", now_ms
        )
        yield transitions.adopt(hold, cause, now_ms)


def _audit(hold: Hold, detail: str, state: State) -> None:
    identity = stable_id("noticed", hold.id, state.now_ms)
    target, why = as_typed(hold.target), "done there, not through Rackwatch"
    command = Command("release", "the scheduler", target, why, id=identity, at_ms=state.now_ms)
    state.answer(Receipt(command, state.now_ms, "done", detail))
