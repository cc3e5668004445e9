"""Compares each hold with what the scheduler shows.

Being out of service is a wanted state. A drain of ours that has gone is taken again, unless a
person lifted it: that is, unless it went from ours to nobody's with no boot near that time.
"""

from collections.abc import Iterator
from typing import cast

from rackwatch.control.cluster_view import ClusterView
from rackwatch.control.drains import overlap, transitions
from rackwatch.control.repairs.ladder import gate_after_repair
from rackwatch.control.state import State
from rackwatch.core.commands import Command, Receipt, as_typed
from rackwatch.core.findings import stable_id
from rackwatch.core.holds import Gate, Hold

_LIFT_LAG_MS = 60_000  # A scheduler may lift a drain this long before the boot that it orders.
_AHEAD_MS = 600_000


def reconcile(hold: Hold, state: State, view: ClusterView) -> Hold:
    now_ms = state.now_ms
    if not view.sees_nodes or view.unreadable(now_ms):
        return hold
    ours = view.having("ours", hold.nodes)
    if hold.state == "waiting" and overlap.took_effect(hold, state, view):
        return transitions.retake(hold, ours, now_ms)
    if (hold.taken or hold.retakes) and not any(map(view.node, hold.nodes)):
        _audit(hold, f"{hold.target} was removed from the scheduler", state)
        return transitions.end(hold, "it was removed from the scheduler", now_ms)
    lifted = view.having("in_service", hold.taken)
    resumed = []
    for node in lifted:
        since_ms = _boots_count_from_ms(node, hold, state, view)
        # The node's own hold and its rack's may both have lost it.
        explained = (state.marks.retaken_ms(node) or 0) >= view.reading.at_ms
        explained |= hold.mending.state == "running"  # The boot that we ordered is yet to be seen.
        boots_ms = state.marks.boot_ms(node) or 0, view.boot_ms(node)
        # One in the future is by a clock that was fast, and would explain every resume.
        if explained or any(since_ms < each <= now_ms + _AHEAD_MS for each in boots_ms):
            state.marks.note_retaken(node, now_ms)
        else:
            state.marks.note_resumed(node, hold, since_ms, now_ms)
            resumed.append(node)
    nodes = tuple(node for node in hold.nodes if node not in resumed)
    if resumed and not nodes:
        state.marks.overrule(hold.target, now_ms)
        _audit(hold, f"{hold.target} was resumed in the scheduler", state)
        return transitions.end(hold, "it was resumed in the scheduler", now_ms)
    if resumed:
        _audit(hold, f"{len(resumed)} of its nodes were resumed in the scheduler", state)
        hold = transitions.spare(hold, resumed, now_ms)
    lost = [node for node in hold.taken if node in nodes and node not in ours]
    hold = transitions.follow_scheduler(hold, ours, view.having("theirs", nodes))
    return transitions.lose(hold, now_ms) if lost else hold


def _boots_count_from_ms(node: str, hold: Hold, state: State, view: ClusterView) -> int:
    """A boot after this explains a lifted drain. Each explains one, so a person can insist."""
    last_seen_ms = view.read_before_ms - int(view.settings.boot_grace_s * 1000)
    return max(hold.opened_ms, state.marks.retaken_ms(node) or 0, last_seen_ms)


def after_boot(node: str, boot_ms: int, state: State, view: ClusterView) -> Iterator[Hold]:
    """Takes a drain again if its lifting looked like a person's only until the boot was known."""
    now_ms, topology = state.now_ms, view.topology
    resumed = state.marks.resumed(node)
    if not resumed or not -resumed.doubt_ms < boot_ms - resumed.at_ms <= _LIFT_LAG_MS:
        return
    if (state.marks.cleared_ms(resumed.target) or 0) > resumed.at_ms:
        return
    state.marks.note_retaken(node, now_ms)
    state.marks.undo_resume(node)
    hold = state.holds.get(resumed.target)
    if resumed.target != node:
        if hold and hold.state == "held":
            yield transitions.rejoin(hold, [node], hold.spared_ms)
        return
    cause = "its drain was lifted when it rebooted, before it had been checked"
    place = topology.place(node, "host")
    hold = hold or transitions.open_node(node, place, topology, cause, "boot", now_ms)
    hold = transitions.add_faults(hold, resumed.kind, ())
    window_ms = int(view.settings.budgets.held_window_s * 1000)
    state.marks.note_unconfirmed(hold, now_ms, now_ms + window_ms)
    gate = gate_after_repair(view) if resumed.gate == "repair" else cast(Gate, resumed.gate)
    yield transitions.lose(transitions.require(hold, node, gate), now_ms)


def strays(state: State, view: ClusterView) -> Iterator[Hold]:
    """A hold for each drain of ours that none explains, as when the store too has been lost."""
    topology, now_ms = view.topology, state.now_ms
    ours = () if state.marks.recalling else view.having("ours", tuple(view.reading.out))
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
