"""How a rack's hold and the holds of its nodes bear on each other."""

from rackwatch.control.cluster_view import ClusterView
from rackwatch.control.state import State
from rackwatch.core.holds import Hold


def overlapping(hold: Hold, state: State) -> list[Hold]:
    """The real holds of a rack's nodes, or of a node's rack."""
    found = map(state.holds.get, hold.nodes if hold.scope == "rack" else (hold.rack,))
    others = (each for each in found if each and each.is_real and each.id != hold.id)
    return [each for each in others if hold.scope == "rack" or hold.target in each.nodes]


def is_covered(hold: Hold, state: State, view: ClusterView, planned: bool) -> bool:
    """Whether a node is out with its rack, or about to be, so that holding it costs no job."""
    rack = state.holds.get(hold.rack) if hold.scope == "node" else None
    if not rack or hold.target not in rack.nodes:
        return False
    if rack.state == "releasing":
        return not rack.errand and bool(view.scheduler_of(hold).having("ours", hold.nodes))
    if planned:
        return rack.is_out
    if rack.state == "draining":
        return not rack.failures
    return rack.state == "held" and hold.target in rack.taken


def sole_nodes(hold: Hold, state: State) -> tuple[str, ...]:
    """Those that no other hold keeps out of service."""
    others = (each for each in overlapping(hold, state) if each.state != "releasing")
    kept = {node for each in others for node in each.nodes}
    return tuple(node for node in hold.nodes if node not in kept)


def took_effect(hold: Hold, state: State, view: ClusterView) -> bool:
    """Whether the scheduler shows a drain of ours that only this hold explains.

    A rack's release passes over a covered node, which so needs no call of its own.
    """
    explained = {node for each in overlapping(hold, state) for node in each.nodes}
    ours = set(view.scheduler_of(hold).having("ours", hold.nodes)) - explained
    return bool(ours and (hold.errands or hold.covered))
