"""Records each change of a hold with its action, and keeps holds true to the scheduler."""

from collections.abc import Iterable
from dataclasses import replace

from rackwatch.control.cluster_view import ClusterView
from rackwatch.control.drains.budgets import Budgets
from rackwatch.control.state import OVERRULED, REMEMBER_MS, State
from rackwatch.core.commands import Command, Receipt
from rackwatch.core.decisions import Mark
from rackwatch.core.findings import Place, stable_id
from rackwatch.core.holds import Effect, Hold, HoldState
from rackwatch.core.incidents import Action, ActionStatus, ActionType
from rackwatch.core.records import MAX_NAME_LENGTH

_UNLANDED = ("waiting", "draining")


class Register:
    def __init__(self, state: State, view: ClusterView, budgets: Budgets) -> None:
        self.changed: dict[str, Hold] = {}  # By id, until the controller empties it.
        self._state, self._view, self._budgets = state, view, budgets

    def open(self, target: str, place: Place, cause: str, origin: str) -> Hold:
        now_ms = self._state.now_ms
        return Hold(
            id=stable_id("hold", target, origin, now_ms),
            target=target,
            scope="node",
            nodes=(target,),
            opened_ms=now_ms,
            since_ms=now_ms,
            cause=cause,
            rack=place.rack,
            domain=self._view.topology.domain(place.rack),
            cdu=place.cdu,
        )

    def open_rack(self, name: str, cause: str, origin: str, seen: Iterable[str] = ()) -> Hold:
        topology = self._view.topology
        listed = topology.racks[name].nodes if name in topology.racks else ()
        nodes = tuple(filter(topology.is_active, listed or sorted(set(seen))))
        hold = self.open(name, topology.place(name, "loop"), cause, origin)
        return replace(hold, scope="rack", nodes=nodes)

    def move(self, hold: Hold, state: HoldState, detail: str) -> Hold:
        since_ms = hold.since_ms if state == hold.state else self._state.now_ms
        return replace(hold, state=state, since_ms=since_ms, guard="", detail=detail)

    def release(self, hold: Hold, why: str) -> Hold:
        """A check that is running no longer matters, but a drain must have its outcome first."""
        errand: Effect = "" if hold.errand == "check" else hold.errand
        return replace(self.move(hold, "releasing", why), errand=errand, retry_ms=0, failures=0)

    def overrule(self, target: str) -> None:
        now_ms = self._state.now_ms
        self._state.mark(OVERRULED, target, Mark(now_ms, now_ms + REMEMBER_MS))

    def send(self, hold: Hold, errand: Effect, nodes: tuple[str, ...]) -> Hold:
        """Once this is in the log, and not before, a worker carries it out."""
        theirs = self._view.having("theirs", nodes)  # The adapter looks again, later.
        nodes = tuple(node for node in nodes if node not in theirs)
        return replace(hold, errand=errand, errand_nodes=nodes, errands=hold.errands + 1)

    def may_call(self, hold: Hold) -> bool:
        """The scheduler has been read since the last call, and no other is about these nodes."""
        view = self._view
        if not view.has_scheduler or view.unreadable(self._state.now_ms):
            return False
        busy = any(other.errand in ("drain", "release") for other in self.overlapping(hold))
        return view.reading.at_ms > hold.retry_ms and not busy

    def overlapping(self, hold: Hold) -> list[Hold]:
        """The real holds of a rack's nodes, or of a node's rack."""
        found = map(self._state.holds.get, hold.nodes if hold.scope == "rack" else (hold.rack,))
        others = (each for each in found if each and each.is_real and each.id != hold.id)
        return [each for each in others if hold.scope == "rack" or hold.target in each.nodes]

    def is_covered(self, hold: Hold, planned: bool) -> bool:
        """Whether a node is out with its rack, or about to be, so that holding it costs no job."""
        rack = self._state.holds.get(hold.rack) if hold.scope == "node" else None
        if not rack or hold.target not in rack.nodes:
            return False
        if rack.state == "releasing":
            return not rack.errand and bool(self._view.having("ours", hold.nodes))
        if planned:
            return rack.is_out
        if rack.state == "draining":
            return not rack.failures
        return rack.state == "held" and hold.target in rack.taken

    def sole_nodes(self, hold: Hold) -> tuple[str, ...]:
        """Those that no other hold keeps out of service."""
        others = (each for each in self.overlapping(hold) if each.state != "releasing")
        kept = {node for each in others for node in each.nodes}
        return tuple(node for node in hold.nodes if node not in kept)

    def took_effect(self, hold: Hold) -> bool:
        """A rack's release passes over a covered node, which so needs no call of its own."""
        explained = {node for each in self.overlapping(hold) for node in each.nodes}
        ours = set(self._view.having("ours", hold.nodes)) - explained
        return bool(ours and (hold.errands or hold.covered))

    def retake(self, hold: Hold) -> Hold:
        """For a drain that took effect although we never heard so. Evictions may be due."""
        return replace(hold, taken=self._view.having("ours", hold.nodes), unfinished=True)

    def reconcile(self, hold: Hold) -> Hold:
        """Follows what people have done in the scheduler, and never undoes it."""
        view = self._view
        if not view.sees_nodes or view.unreadable(self._state.now_ms):
            return hold
        ours = view.having("ours", hold.nodes)
        if hold.state == "waiting" and self.took_effect(hold):
            return self.move(self.retake(hold), "held", hold.cause)
        resumed = view.having("in_service", (*hold.taken, *hold.theirs))
        nodes = tuple(node for node in hold.nodes if node not in resumed)
        if (resumed and not nodes) or (hold.taken and not ours):
            why = "resumed" if resumed else "taken over or removed"
            self.overrule(hold.target)
            self._note(hold, f"{hold.target} was {why} in the scheduler")
            return self.move(hold, "ended", f"it was {why} in the scheduler")
        if resumed:
            self._note(hold, f"{len(resumed)} of its nodes were resumed in the scheduler")
        taken = ours if hold.state == "held" else ()
        return replace(hold, nodes=nodes, taken=taken, theirs=view.having("theirs", nodes))

    def adopt_strays(self) -> None:
        """A drain of ours that no hold explains, as after a lost log, waits for a person."""
        topology, holds = self._view.topology, self._state.holds
        ours = self._view.having("ours", tuple(self._view.reading.out))
        known = {node for hold in holds.values() if hold.is_real for node in hold.nodes}
        for node in sorted(set(ours) - known):
            cause = "the scheduler has a drain of ours that the log does not explain"
            hold = holds.get(node) or self.open(node, topology.place(node, "host"), cause, "")
            hold = replace(hold, taken=(node,), gates=hold.gates | {node: "person"})
            self.put(self.move(hold, "held", cause))

    def put(self, hold: Hold) -> None:
        before = self._state.holds.get(hold.target)
        if hold == before:
            return
        hold = replace(hold, revision=hold.revision + 1)
        self._state.hold(hold)
        self.changed[hold.id] = hold
        if hold.is_out or (before and before.is_out):
            self._budgets.recount()
        if hold.state == "held" and hold.errands and before and before.state in _UNLANDED:
            self._budgets.spend(hold, planned=False)
        step = _step(before, hold)
        if step and step != (before and _step(None, before)):
            type_, status, reason = step
            identity, incident = stable_id(type_, hold.id), next(iter(hold.incidents), "")
            now_ms = self._state.now_ms
            self._state.act(Action(identity, now_ms, type_, hold.target, incident, status, reason))

    def _note(self, hold: Hold, detail: str) -> None:
        now_ms = self._state.now_ms
        identity = stable_id("noticed", hold.id, now_ms)
        # The name is from outside, and a command takes only what a person could type.
        target = hold.target if hold.target.isprintable() else ascii(hold.target)
        words = (target[:MAX_NAME_LENGTH], "done there, not through Rackwatch")
        command = Command("release", "the scheduler", *words, id=identity, at_ms=now_ms)
        self._state.answer(Receipt(command, now_ms, "done", detail))


def _step(before: Hold | None, hold: Hold) -> tuple[ActionType, ActionStatus, str] | None:
    """Where a hold's one drain action, or its one release action, now stands."""
    was = before.state if before else None
    failing = f"; it is being retried: {hold.error}" if hold.error else ""
    if hold.state == "releasing":
        return "release", "pending", hold.detail + failing
    if was == "releasing":
        return "release", "done" if hold.state == "ended" else "failed", hold.detail
    if hold.state == "ended":
        if was == "planned" and hold.gate == "healthy" and not hold.covered:
            return "release", "planned", hold.detail
        return ("drain", "failed", hold.detail) if was == "draining" else None
    if hold.state == "waiting":
        return "drain", "failed" if hold.guard == "refused" else "blocked", hold.detail
    why = hold.cause + (f", approved by {hold.approved_by}" if hold.approved_by else "")
    if hold.covered:  # It has an action of its own only if it had one before it was covered.
        status: ActionStatus = "done" if hold.is_real else "planned"
        return (
            ("drain", status, f"it is out with {hold.rack}")
            if before and not before.covered
            else None
        )
    if hold.state == "draining":
        return "drain", "pending", why + failing
    return "drain", "planned" if hold.state == "planned" else "done", why
