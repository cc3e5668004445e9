"""Which rung a fault calls for, and which step a node is to take next."""

from rackwatch.control.cluster_view import ClusterView
from rackwatch.control.marks import PastRepair
from rackwatch.control.state import State
from rackwatch.core.findings import Finding
from rackwatch.core.holds import Gate, Hold
from rackwatch.core.kinds import kind_of
from rackwatch.core.repairs import RUNGS, STEPS, Rung, Step, in_words
from rackwatch.core.settings.actions import by_kind


def first_rung(finding: Finding, view: ClusterView) -> Rung | None:
    """None for a fault that needs no repair. No setting has a fault of the plant repaired."""
    kind = kind_of(finding.kind)
    if kind.reach == "plant":
        return kind.rung
    own = finding.rung or kind.rung
    first: dict[str, Rung | None] = {**view.settings.repair.first}
    chosen = by_kind(first, finding.kind, own)
    # A site's pattern must not put a card that is to be replaced back on the ladder.
    return max(chosen, finding.rung, key=RUNGS.index) if chosen and finding.rung else chosen


def gate_after_repair(hold: Hold, view: ClusterView) -> Gate:
    """A reboot hides a damaged part from all but a check or a person."""
    return "check" if "check" in view.scheduler_of(hold).tasks else "person"


def past_repairs(hold: Hold, state: State) -> list[PastRepair]:
    """The node's recent repairs, under any hold, since a person last said that it was mended."""
    marks = state.marks
    cleared_ms = max(marks.cleared_ms(each) or 0 for each in (hold.target, *hold.mending.rungs))
    return [each for each in marks.repairs_of(hold.target) if each.at_ms > cleared_ms]


def exhausted(hold: Hold, state: State, view: ClusterView) -> str:
    """Why the node has had too many repairs for another, if it has."""
    budget, past = view.settings.repair.budget, past_repairs(hold, state)
    if len(past) < budget.per_node:
        return ""
    steps = " and a ".join(in_words(each.step) for each in past)
    return f"it has had a {steps} within {budget.per_node_window_s / 3600:g} hours"


def next_step(hold: Hold, state: State, view: ClusterView) -> Step | None:
    """The least that the site can take above all that this fault has outlived."""
    mending = hold.mending
    past = past_repairs(hold, state)
    tried = [each.step for each in past if hold.id == each.hold or mending.kind == each.kind]
    lowest = max([RUNGS.index(mending.rung or "person"), *(STEPS.index(s) + 1 for s in tried)])
    lacking = {each.step for each in mending.repairs if each.state == "passed_over"}
    possible = view.scheduler_of(hold).tasks - lacking
    return next((step for step in STEPS[lowest:] if step in possible), None)
