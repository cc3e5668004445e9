"""Compares each hold with what its scheduler shows.

Being out of service is a wanted state. A drain of ours that has gone is taken again, unless a
person lifted it: that is, unless it went from ours to nobody's with no boot near that time.
"""

from collections.abc import Iterator
from typing import cast

from rackwatch.control.cluster_view import ClusterView
from rackwatch.control.drains import overlap, transitions
from rackwatch.control.repairs.ladder import gate_after_repair
from rackwatch.control.state import State
from rackwatch.core.commands import Command, Receipt, Verb, as_typed
from rackwatch.core.findings import stable_id
from rackwatch.core.holds import Gate, Hold

_LIFT_LAG_MS = 60_000  # A scheduler may lift a drain this long before the boot that it orders.
_AHEAD_MS = 600_000


def follow_move(hold: Hold, state: State, view: ClusterView) -> Hold:
    """The site file may give a held node another scheduler, which nobody has lifted a drain in.

    If that shows our drain, it is the same cluster by a new name, and the hold goes on as it was.
    """
    now_ms, scheduler = state.now_ms, view.scheduler_of(hold)
    if hold.scheduler == scheduler.name or not hold.is_real or scheduler.unreadable(now_ms):
        return hold
    moved = transitions.reassign(hold, scheduler.name)
    ours = scheduler.having("ours", hold.nodes)
    if set(hold.taken) <= set(ours):
        return moved
    detail = (
        f"{hold.target} has moved from the scheduler {hold.scheduler} to {scheduler.name};"
        f" its drain in {hold.scheduler} is left for a person to lift"
    )
    _audit(hold, detail, state, "configure", "the site file", "it has changed")
    if hold.state != "held":
        return moved
    lost = transitions.lose(transitions.follow_scheduler(moved, ours, ()), now_ms)
    # Until it has been drained there, its absence from the new one's list is no removal.
    return lost if lost.is_real else transitions.reassign(lost, hold.scheduler)


def reconcile(hold: Hold, state: State, view: ClusterView) -> Hold:
    now_ms, scheduler = state.now_ms, view.scheduler_of(hold)
    if not scheduler.sees_nodes or scheduler.unreadable(now_ms):
        return hold
    ours = scheduler.having("ours", hold.nodes)
    if hold.state == "waiting" and overlap.took_effect(hold, state, view):
        return transitions.retake(hold, ours, now_ms)
    was_there = (hold.taken or hold.retakes) and hold.scheduler == scheduler.name
    if was_there and not any(map(scheduler.node, hold.nodes)):
        _audit(hold, f"{hold.target} was removed from {scheduler.title}", state)
        return transitions.end(hold, "it was removed from the scheduler", now_ms)
    lifted = scheduler.having("in_service", hold.taken)
    resumed = []
    for node in lifted:
        since_ms = _boots_count_from_ms(node, hold, state, view)
        # The node's own hold and its rack's may both have lost it.
        explained = (state.marks.retaken_ms(node) or 0) >= scheduler.reading.at_ms
        explained |= hold.mending.state == "running"  # The boot that we ordered is yet to be seen.
        boots_ms = state.marks.latest_boot_ms(node), scheduler.boot_ms(node)
        # One in the future is by a clock that was fast, and would explain every resume.
        if explained or any(since_ms < each <= now_ms + _AHEAD_MS for each in boots_ms):
            state.marks.note_retaken(node, now_ms)
        else:
            state.marks.note_resumed(node, hold, since_ms, now_ms)
            resumed.append(node)
    nodes = tuple(node for node in hold.nodes if node not in resumed)
    # A resume is noticed late, and accepts no fault that may have come after it.
    held_ms = max(hold.since_ms, scheduler.read_before_ms or view.away_until_ms or now_ms)
    if resumed and not nodes:
        state.marks.overrule(hold.target, now_ms, held_ms)
        _audit(hold, f"{hold.target} was resumed in {scheduler.title}", state)
        return transitions.end(hold, "it was resumed in the scheduler", now_ms)
    if resumed:
        _audit(hold, f"{len(resumed)} of its nodes were resumed in {scheduler.title}", state)
        hold = transitions.spare(hold, resumed, held_ms)
    lost = [node for node in hold.taken if node in nodes and node not in ours]
    hold = transitions.follow_scheduler(hold, ours, scheduler.having("theirs", nodes))
    return transitions.lose(hold, now_ms) if lost else hold


def _boots_count_from_ms(node: str, hold: Hold, state: State, view: ClusterView) -> int:
    """A boot after this explains a lifted drain. Each explains one, so a person can insist."""
    last_seen_ms = view.scheduler_of(hold).read_before_ms - int(view.settings.boot_grace_s * 1000)
    return max(hold.opened_ms, state.marks.retaken_ms(node) or 0, last_seen_ms)


def after_boot(
    node: str, earliest_ms: int, latest_ms: int, state: State, view: ClusterView
) -> Iterator[Hold]:
    """Takes a drain again if its lifting looked like a person's only until the boot was known."""
    now_ms, topology = state.now_ms, view.topology
    resumed = state.marks.resumed(node)
    if (
        not resumed
        or not earliest_ms - _LIFT_LAG_MS <= resumed.at_ms < latest_ms + resumed.doubt_ms
    ):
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
    gate = gate_after_repair(hold, view) if resumed.gate == "repair" else cast(Gate, resumed.gate)
    yield transitions.lose(transitions.require(hold, node, gate), now_ms)


def strays(state: State, view: ClusterView) -> Iterator[Hold]:
    """A hold for each drain of ours that none explains, as when the store too has been lost."""
    topology, now_ms = view.topology, state.now_ms
    schedulers = () if state.marks.recalling else view.schedulers.values()
    ours = (node for each in schedulers for node in each.having("ours", each.reading.out))
    known = {node for hold in state.holds.values() if hold.is_real for node in hold.nodes}
    for node in sorted(set(ours) - known):
        cause = "the scheduler has a drain of ours that the log does not explain"
        hold = state.holds.get(node) or transitions.open_node(
            node, topology.place(node, "host"), topology, cause, "", now_ms
        )
        yield transitions.adopt(hold, cause, now_ms)


def _audit(
    hold: Hold,
    detail: str,
    state: State,
    verb: Verb = "release",
    who: str = "the scheduler",
    why: str = "done there, not through Rackwatch",
) -> None:
    identity = stable_id("noticed", hold.id, state.now_ms)
    command = Command(verb, who, as_typed(hold.target), why, id=identity, at_ms=state.now_ms)
    state.answer(Receipt(command, state.now_ms, "done", detail))
