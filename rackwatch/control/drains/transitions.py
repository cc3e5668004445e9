"""Every way in which a hold can change. Each is a pure function, and no other file makes one.

docs/architecture.md has a diagram of the states.
"""

from collections.abc import Iterable
from dataclasses import replace

from rackwatch.control.repairs import transitions as repairs
from rackwatch.core.findings import Place, stable_id
from rackwatch.core.holds import GATES, SCHEDULER_EFFECTS, Effect, Ending, Gate, Hold, HoldState
from rackwatch.core.repairs import Check, CheckState, Mending, Step
from rackwatch.core.topology import Topology

Nodes = tuple[str, ...]


def open_node(
    node: str, place: Place, topology: Topology, cause: str, origin: str, now_ms: int
) -> Hold:
    """`origin` is the id of the incident or command that asks for it."""
    return Hold(
        id=stable_id("hold", node, origin, now_ms),
        target=node,
        scope="node",
        nodes=(node,),
        opened_ms=now_ms,
        since_ms=now_ms,
        cause=cause,
        rack=place.rack,
        domain=topology.domain(place.rack),
        cdu=place.cdu,
        scheduler=topology.scheduler_of(node),
    )


def open_rack(
    rack: str, topology: Topology, cause: str, origin: str, now_ms: int, seen: Iterable[str] = ()
) -> Hold:
    """`seen` stands in for its nodes if the site file lists none."""
    listed = topology.racks[rack].nodes if rack in topology.racks else ()
    nodes = tuple(filter(topology.is_active, listed or sorted(set(seen))))
    hold = open_node(rack, topology.place(rack, "loop"), topology, cause, origin, now_ms)
    return replace(hold, scope="rack", nodes=nodes)


def next_revision(hold: Hold) -> Hold:
    return replace(hold, revision=hold.revision + 1)


# What calls for it, and what its release will need.


def add_faults(hold: Hold, kind: str, incidents: Iterable[str]) -> Hold:
    """Once the scheduler has been told a kind, it stays."""
    kept = hold.kind if hold.is_real or hold.retakes else ""
    listed = tuple(dict.fromkeys((*hold.incidents, *incidents)))
    return replace(hold, kind=kept or kind, incidents=listed, cleared_by="")


def require(hold: Hold, device: str, gate: Gate) -> Hold:
    """A device keeps the strictest gate that it has earned."""
    strictest = max(gate, hold.gates.get(device, gate), key=GATES.index)
    swapped = tuple(each for each in hold.swapped if each != device)
    return replace(hold, gates=hold.gates | {device: strictest}, swapped=swapped)


def note_swap(hold: Hold, device: str) -> Hold:
    return replace(hold, swapped=(*hold.swapped, device))


def excuse(hold: Hold, devices: Iterable[str]) -> Hold:
    """A person has cleared these devices, so the release no longer waits for them."""
    cleared = set(devices)
    gates = {device: gate for device, gate in hold.gates.items() if device not in cleared}
    return replace(hold, gates=gates, mending=repairs.excuse(hold.mending, cleared))


def approve(hold: Hold, who: str) -> Hold:
    return replace(hold, approved_by=who, retry_ms=0)


def demand(hold: Hold, who: str, now_ms: int) -> Hold:
    """A person wants it out, with or without a fault, until a person releases it."""
    hold = reconsider(hold, now_ms) if hold.state == "planned" else hold
    return replace(require(hold, hold.target, "person"), drained_by=who, approved_by=who)


def cover(hold: Hold, covered: bool) -> Hold:
    return replace(hold, covered=covered)


# From state to state.


def _move(hold: Hold, state: HoldState, detail: str, now_ms: int) -> Hold:
    since_ms = hold.since_ms if state == hold.state else now_ms
    return replace(hold, state=state, since_ms=since_ms, guard="", detail=detail, lacks_check=False)


def block(hold: Hold, guard: str, reason: str, now_ms: int) -> Hold:
    return replace(_move(hold, "waiting", reason, now_ms), guard=guard, covered=False)


def refuse(hold: Hold, reason: str, now_ms: int) -> Hold:
    """The scheduler will not drain it. Only a new approval has it tried again."""
    return block(replace(hold, approved_by=""), "refused", reason, now_ms)


def reconsider(hold: Hold, now_ms: int) -> Hold:
    """Sends it back to the guards."""
    return _move(hold, "waiting", "", now_ms)


def plan_drain(hold: Hold, now_ms: int) -> Hold:
    return _move(_succeed(hold), "planned", hold.cause, now_ms)


def start_drain(hold: Hold, now_ms: int) -> Hold:
    return _move(_succeed(hold), "draining", hold.cause, now_ms)


def keep_out(hold: Hold, detail: str, now_ms: int) -> Hold:
    return _move(hold, "held", detail, now_ms)


def retake(hold: Hold, ours: Nodes, now_ms: int) -> Hold:
    """For a drain that took effect although we never heard so. Evictions may be due."""
    return keep_out(replace(hold, taken=ours, unfinished=True), hold.cause, now_ms)


def adopt(hold: Hold, detail: str, now_ms: int) -> Hold:
    """For a node under a drain of ours that nothing explains. Only a person can release it."""
    hold = replace(require(hold, hold.target, "person"), taken=(hold.target,))
    return keep_out(hold, detail, now_ms)


def lose(hold: Hold, now_ms: int) -> Hold:
    """Some of its drain has been lifted or taken over. With none left, it must be taken afresh."""
    hold = replace(hold, retakes=hold.retakes + 1)
    if hold.taken or hold.state != "held":
        return hold
    return reconsider(replace(stop_task(stop_check(hold, now_ms)), retry_ms=0), now_ms)


def reassign(hold: Hold, scheduler: str) -> Hold:
    """Another scheduler has its drain now, and a call to the last one counts for nothing."""
    is_calling = hold.errand in SCHEDULER_EFFECTS
    return replace(abandon_effect(hold) if is_calling else hold, scheduler=scheduler)


def drain_again(hold: Hold) -> Hold:
    """Has its order given again, until the scheduler says that nothing is left to evict or end."""
    return replace(hold, unfinished=True)


def spare(hold: Hold, nodes: Iterable[str], now_ms: int) -> Hold:
    """A person has put these nodes of a rack back in service."""
    spared = set(nodes)
    return replace(hold, nodes=tuple(n for n in hold.nodes if n not in spared), spared_ms=now_ms)


def rejoin(hold: Hold, nodes: Iterable[str], spared_ms: int | None) -> Hold:
    """Wants nodes of a rack out again. `spared_ms` is None if none is left in service."""
    joined = tuple(dict.fromkeys((*hold.nodes, *nodes)))
    return replace(hold, nodes=joined, retakes=hold.retakes + 1, spared_ms=spared_ms)


def await_check(hold: Hold, cleared_by: str) -> Hold:
    """A person has mended it, so its check comes next, with no healthy period first."""
    return replace(excuse(hold, hold.gates), gates={hold.target: "check"}, cleared_by=cleared_by)


def start_release(hold: Hold, why: str, now_ms: int) -> Hold:
    hold = mend(stop_task(stop_check(hold, now_ms)), repairs.withdraw(hold.mending))
    return replace(_move(hold, "releasing", why, now_ms), retry_ms=0, failures=0)


def end(hold: Hold, why: str, now_ms: int, ending: Ending = "") -> Hold:
    return replace(_move(hold, "ended", why, now_ms), ending=ending)


# Effects, and what comes of them.


def request(hold: Hold, effect: Effect, nodes: Nodes) -> Hold:
    """Once this is in the log, and not before, a worker carries it out."""
    return replace(hold, errand=effect, errand_nodes=nodes, errands=hold.errands + 1)


def abandon_effect(hold: Hold) -> Hold:
    return replace(hold, errand="")


def finish_effect(hold: Hold, retry_ms: int) -> Hold:
    return replace(hold, errand="", retry_ms=retry_ms)


def fail(hold: Hold, error: str) -> Hold:
    return replace(hold, failures=hold.failures + 1, error=error)


def confirm_drain(hold: Hold, taken: Iterable[str], unfinished: bool) -> Hold:
    ours = {*hold.taken, *taken}
    in_order = tuple(node for node in hold.nodes if node in ours)
    return replace(_succeed(hold), taken=in_order, unfinished=unfinished)


def _succeed(hold: Hold) -> Hold:
    return replace(hold, failures=0, error="")


def stop_task(hold: Hold) -> Hold:
    """Waits no longer for what runs on the node. A call to the scheduler must have its outcome."""
    return hold if hold.errand in SCHEDULER_EFFECTS else abandon_effect(hold)


# Its repair, and its check.


def _regate(hold: Hold, old: Gate, new: Gate) -> Hold:
    return replace(hold, gates={d: new if gate == old else gate for d, gate in hold.gates.items()})


def mend(hold: Hold, mending: Mending) -> Hold:
    return replace(hold, mending=mending)


def repaired(hold: Hold, mending: Mending, needs: Gate) -> Hold:
    """A step has been proved. `needs` is all that its devices still wait for."""
    return replace(_regate(stop_task(hold), "repair", needs), mending=mending)


def take_over(hold: Hold, mending: Mending, now_ms: int) -> Hold:
    """A person is working on the node, so nothing that happens to it may release it."""
    hold = require(stop_task(stop_check(hold, now_ms)), hold.target, "person")
    return replace(hold, mending=mending, cleared_by="")


def order_repair(hold: Hold, step: Step, who: str, now_ms: int) -> Hold:
    """The step and its check decide the release, unless a person has drained the node."""
    hold = stop_check(hold, now_ms)
    mending = repairs.order(hold.mending, step, hold.target, who, now_ms)
    if not hold.drained_by:
        hold = replace(hold, gates=dict.fromkeys((*hold.gates, hold.target), "repair"))
    return replace(hold, mending=mending, cleared_by="")


def ask_for_check(hold: Hold, who: str, now_ms: int) -> Hold:
    number = hold.check.number + 1 if hold.check else 1
    return replace(hold, check=Check("asked", now_ms, now_ms, number, asked_by=who))


def start_check(hold: Hold, now_ms: int) -> Hold:
    last, check = hold.check, Check("running", now_ms, now_ms)
    if last and last.state in ("asked", "postponed", "running"):
        check = replace(check, number=last.number, postponed=last.postponed, asked_by=last.asked_by)
    elif last:
        check = replace(check, number=last.number + 1)
    return request(replace(hold, check=check), "check", hold.taken)


def _move_check(hold: Hold, state: CheckState, detail: str, now_ms: int) -> Hold:
    check = hold.check and replace(hold.check, state=state, detail=detail, since_ms=now_ms)
    return replace(abandon_effect(hold) if hold.errand == "check" else hold, check=check)


def postpone_check(hold: Hold, why: str, retry_ms: int, now_ms: int) -> Hold:
    check = hold.check and replace(hold.check, postponed=hold.check.postponed + 1)
    return _move_check(replace(hold, check=check, retry_ms=retry_ms), "postponed", why, now_ms)


def await_judgement(hold: Hold, now_ms: int) -> Hold:
    return _move_check(hold, "judging", "", now_ms)


def pass_check(hold: Hold, now_ms: int) -> Hold:
    return _move_check(_regate(hold, "check", "healthy"), "passed", "", now_ms)


def fail_check(hold: Hold, why: str, needs: Gate, now_ms: int) -> Hold:
    return _move_check(replace(_regate(hold, "check", needs), cleared_by=""), "failed", why, now_ms)


def stop_check(hold: Hold, now_ms: int) -> Hold:
    check = hold.check
    is_open = hold.errand == "check" or (check and (check.is_under_way or check.is_owed))
    return _move_check(hold, "stopped", "", now_ms) if is_open else hold


# What is seen of it.


def follow_scheduler(hold: Hold, ours: Nodes, theirs: Nodes) -> Hold:
    return replace(hold, taken=ours if hold.state == "held" else (), theirs=theirs)


def explain(hold: Hold, detail: str, lacks_check: bool = False) -> Hold:
    return replace(hold, detail=detail, lacks_check=lacks_check)


def note_guard(hold: Hold, guard: str) -> Hold:
    """What keeps a held rack from taking back the nodes that have returned to service."""
    return replace(hold, guard=guard)


def shift(hold: Hold, step_ms: int) -> Hold:
    """Follows a jump of the service's clock."""
    if check := hold.check:
        since_ms, started_ms = check.since_ms + step_ms, check.started_ms + step_ms
        check = replace(check, since_ms=since_ms, started_ms=started_ms)
    return replace(
        hold,
        opened_ms=hold.opened_ms + step_ms,
        since_ms=hold.since_ms + step_ms,
        healthy_ms=hold.healthy_ms and hold.healthy_ms + step_ms,
        spared_ms=hold.spared_ms and hold.spared_ms + step_ms,
        retry_ms=hold.retry_ms and hold.retry_ms + step_ms,
        mending=repairs.shift(hold.mending, step_ms),
        check=check,
    )


def note_healthy(hold: Hold, now_ms: int) -> Hold:
    return hold if hold.healthy_ms is not None else replace(hold, healthy_ms=now_ms)


def note_unhealthy(hold: Hold, now_ms: int) -> Hold:
    return replace(stop_check(hold, now_ms), healthy_ms=None)
