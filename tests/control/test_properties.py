"""Seeded storms of findings, commands, failures and restarts."""

import random
import re
from collections import Counter, defaultdict
from dataclasses import replace

from rackwatch.control.adapters.protocols import NodeState, Refused
from rackwatch.control.controller import Controller
from rackwatch.control.state import State
from rackwatch.core.decisions import decode_control
from rackwatch.core.errors import UnavailableError
from rackwatch.core.findings import Renewal
from rackwatch.core.topology import Topology
from tests.control.rig import IN_SERVICE, START_MS, Rig, finding, site_of

RACKS, NODES = 5, 8
BUDGETS = {"nodes": 3, "held_pct": 15, "out_pct": 50, "per_domain": 2}
MOST_HELD, MOST_OUT = 6, 20
OLD_S = 5000  # Evidence that is so old when it comes drains nothing.
CONDITIONS = ("gpu.hw_slowdown", "link.down", "coolant.low_flow", "coolant.leak", "node.silent")


class Audited(Rig):
    """Keeps books of its own, from the recorded decisions and the scheduler alone."""

    def __init__(self):
        self.real = {}  # Holds by id.
        self.landed = {"node": [], "rack": []}  # When the drains that nobody approved took effect.
        self.seen, self.errands, self.unaided = Counter(), set(), set()
        release = {"healthy_s": 120, "check": "diag"}
        super().__init__(
            RACKS, NODES, budgets=BUDGETS, release=release, modes={"link.*": "approve"}
        )

    def recorded(self, decision):
        for hold in decision.holds.values():
            self.real.pop(hold.id, None)
            if hold.is_real:
                self.real[hold.id] = hold
            self.seen[hold.guard or hold.state] += 1
        new = [h for h in decision.holds.values() if (h.id, h.errands) not in self.errands]
        self.errands |= {(hold.id, hold.errands) for hold in new}
        for hold in new:
            if hold.errand == "release":
                self.check_release(hold)
            elif hold.errand == "drain" and self.is_unaided(hold):
                self.check_drain(hold)
                self.unaided.add(hold.id)

    def is_unaided(self, hold):
        """Whether its drain would newly take a node out of service, with nobody's approval."""
        serving = set(hold.errand_nodes) & set(self.scheduler.having("in_service"))
        return serving and hold.state == "draining" and not (hold.approved_by or hold.retakes)

    def check_release(self, hold):
        others = (each for each in self.real.values() if each.state != "releasing")
        assert not set(hold.errand_nodes) & {node for each in others for node in each.nodes}

    def check_drain(self, hold):
        """Every try is judged, and not only the first."""
        assert not self.state.marks.paused_by
        if hold.scope == "node":
            others = [h for h in self.real.values() if h.scope == "node" and h.id != hold.id]
            held = [h for h in others if h.id in self.unaided and not h.drained_by]
            assert len(held) < MOST_HELD
            assert sum(each.rack == hold.rack for each in held) < 2
            assert RACKS * NODES - len(self.scheduler.having("in_service")) < MOST_OUT
            faults = (t for t in self.state.tracked.values() if t.finding.place.node == hold.target)
            assert any(each.heard_ms - each.finding.at_ms < OLD_S * 1000 for each in faults)

    def carry_out(self, hold):
        """A real adapter would skip another's node; here the controller must not even name it."""
        assert not set(hold.errand_nodes) & set(self.scheduler.having("theirs"))
        assert hold.id in self.real
        self.seen[hold.errand] += 1
        if hold.errand == "drain" and self.is_unaided(hold) and not self.scheduler.trouble:
            window_ms, most = (600_000, 3) if hold.scope == "node" else (3_600_000, 1)
            self.landed[hold.scope].append(self.now_ms)
            assert sum(at > self.now_ms - window_ms for at in self.landed[hold.scope]) <= most
        return super().carry_out(hold)


def disturb(rig, rng):
    node, rack = f"n{rng.randint(1, RACKS * NODES)}", f"r{rng.randint(1, RACKS)}"
    kind = rng.choices(CONDITIONS, (6, 3, 2, 0.5, 1))[0]
    target = (
        rack if kind.startswith("coolant") else node if kind == "node.silent" else f"{node}/gpu0"
    )
    held = rng.choice([*rig.state.holds, node])
    match rng.choices(range(11), (4, 4, 5, 2, 4, 2, 1, 1, 3, 1, 6))[0]:
        case 0:
            rig.xid(node, age_s=rng.choice((0, 0, 0, OLD_S)))
        case 1:
            rig.begin(kind, target, severity="warning" if kind == "node.silent" else "critical")
        case 2 if rig.state.tracked:
            over = rng.choice(list(rig.state.tracked.values())).finding
            rig.end(over.kind, over.target)
        case 3:
            rig.boot(held)
        case 4:
            verbs = ("approve", "reject", "drain", "release", "clear", "pause", "resume")
            rig.command(rng.choices(verbs, (2, 1, 1, 3, 5, 0.5, 3))[0], held)
        case 5:
            states = (NodeState("theirs", "mine"), NodeState("down"), IN_SERVICE, IN_SERVICE)
            rig.scheduler.states[held if held[0] == "n" else node] = rng.choice(states)
            rig.wait(1)
        case 6:
            rig.scheduler.trouble = rng.choice(
                (UnavailableError("busy"), Refused("no"), None, None)
            )
            rig.scheduler.readable = rng.random() < 0.8
            rig.wait(1)
        case 7:
            rig.command("silence", rack, for_s=rng.randint(1, 600))
        case 8:
            crash(rig, rng, node)
        case 9:
            rig.scheduler.trouble, rig.scheduler.readable = None, True
        case _:
            rig.wait(rng.choice((1, 15, 60, 200)))


def crash(rig, rng, node):
    """With intents recorded, of which some have been carried out and none has an outcome."""
    rig.running_errands = False
    rig.wait(15).xid(node)
    for hold in rig.state.holds.values():
        if hold.errand and rng.random() < 0.5:
            rig.carry_out(hold)
    rig.running_errands = True
    recovered = State()
    for record in rig.log:
        recovered.recover(decode_control(record))
    assert replace(recovered.snapshot(), at_ms=0) == replace(rig.state.snapshot(), at_ms=0)
    rig.restart(after_s=rng.choice((1, 1, 30, 2000)))


def outage(rig, rng):
    """The scheduler can be read, but takes no order for longer than a budget's window."""
    rig.scheduler.trouble = UnavailableError("busy")
    racks = [f"r{i}" for i in rng.sample(range(1, RACKS + 1), rng.randint(0, 2))]
    nodes = [f"n{i}" for i in rng.sample(range(1, RACKS * NODES + 1), 12)]
    rig.begin("coolant.low_flow", *racks).xid(*nodes[:6], age_s=OLD_S)
    rig.begin("gpu.hw_slowdown", *(f"{node}/gpu0" for node in nodes[6:]))
    rig.end("coolant.low_flow", *racks[: rng.randint(0, 1)]).wait(rng.choice((30, 700, 3700)))
    rig.scheduler.trouble = None
    rig.wait(30)


def run(seed, steps=250, start=None):
    rig, rng = Audited(), random.Random(seed)
    if start:
        start(rig, rng)
    for _ in range(steps):
        disturb(rig, rng)
    rig.scheduler.trouble, rig.scheduler.readable = None, True
    rig.command("resume")
    rig.wait(45)
    holds = [hold for hold in rig.state.holds.values() if hold.is_real]
    assert {hold.state for hold in holds} <= {"held"}
    assert set(rig.drained) == {node for hold in holds for node in hold.taken}
    events = defaultdict(str)
    for _, page in rig.pages:
        events[page.key] += page.event[0]
    assert all(re.fullmatch("tu*r?", each) for each in events.values())
    return rig.seen


def test_no_budget_is_exceeded_and_no_other_s_hold_is_touched():
    seen = sum(map(run, range(6)), Counter())
    reached = {"rate", "held", "out", "domain", "racks", "ownership", "stale", "release", "check"}
    assert reached <= seen.keys()


def test_a_long_outage_of_the_scheduler_saves_up_no_drains():
    seen = sum((run(seed, steps=20, start=outage) for seed in range(4)), Counter())
    assert {"rate", "racks", "stale"} <= seen.keys()


def test_settling_a_neighbourhood_gives_what_settling_everything_would():
    rng = random.Random(0)
    switches = [{"name": f"n[{i},{i + 9},{i + 18}]", "switch": f"leaf{i}"} for i in (1, 2)]
    site = site_of(9, 3, {}, nodes=switches)
    topology, scoped, whole = Topology(site), Controller(site), Controller(site)
    kinds = [*CONDITIONS, "gpu.lost", "gpu.thermal_throttle", "node.silent", "link.down"]
    firing, now_ms, causes = [], START_MS, set()
    for step in range(260):
        now_ms += rng.choice((0, 1000, 7000, 60_000))
        kind, node = rng.choice(kinds), f"n{rng.randint(1, 27)}"
        if 150 < step < 220:
            kind = "node.silent"
        if kind.startswith("coolant"):
            new = finding(topology, now_ms, rng.choice([*topology.racks, "cdu1"]), kind)
        elif kind == "node.silent":
            new = finding(topology, now_ms, node, kind, "warning", signal="silent node")
            new = replace(new, place=topology.place(node, "host"))
        else:
            new = finding(topology, now_ms, f"{node}/gpu0", kind, until_renewed=kind == "gpu.lost")
            new = replace(new, place=topology.place(new.target, "link"))
        inputs = [new, Renewal(now_ms, f"n{rng.randint(1, 27)}")]
        firing.append(new)
        if len(firing) > 40:
            inputs.append(replace(firing.pop(rng.randrange(40)), at_ms=now_ms, firing=False))
        scoped.apply(inputs, now_ms)
        whole.apply(inputs, now_ms)
        whole.reconfigure(site)
        whole.apply([], now_ms)
        assert scoped.state.open == whole.state.open
        causes |= {incident.cause.split()[0] for incident in scoped.state.open.values()}
    assert {"site", "cdu", "rack", "device"} <= causes
