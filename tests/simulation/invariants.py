"""What must be so after every step, judged from the site as it really is.

Nothing here asks the controller what it believes, except to compare that with what the API shows.
"""

from collections import Counter

from rackwatch.control.adapters.protocols import Result
from rackwatch.control.marks import REMEMBER_MS
from tests.simulation.cluster import RACK_OF, RACKS, XIDS

BUDGETS = {"nodes": 2, "held_pct": 38, "out_pct": 75, "per_domain": 2}
MOST_HELD, MOST_OUT = 3, 6
GRACE_S = 120
# A condition must last 30 s and waits 10 s for a shared cause. After an outage a drain waits 60 s.
NOTICE_S = 150
FORGET_S = 120  # A condition must be gone for 60 s to clear.
HEARTBEAT_S = 70
FOLLOW_S = 60


def _called_by_the_service(check):
    return lambda self, *given: self.keep(check, self, *given)


class Invariants:
    """The invariants, and the books that they need. `reached` counts what a run has met."""

    def __init__(self, run):
        self.reached = Counter()
        self._run, self._broken = run, None
        self._wanted = set()  # Nodes that we have drained, and nobody has let go.
        self._in_doubt, self._resumed_s = set(), {}
        self._of_rack_hold = {}  # The nodes that each hold for a real fault of a rack still wants.
        self._lifted_s = {}  # By node: for how long a working service could see its drain gone.
        self._approved, self._unconfirmed = set(), set()
        self._landed = {"node": [], "rack": []}
        self._paused = False
        self._server_skew_ms = 0  # Of the service's own clock, when it last ran.
        self._silent_until_s = {}
        self._astray_s = Counter()

    # What the run tells it.

    def started(self):
        for fault in self._run.faults:
            fault.shown_s = fault.over_s = 0
        if (ahead_s := (self._run.server_skew_ms - self._server_skew_ms) // 1000) > 0:
            # A service that starts on a fast clock takes it that so much time has passed.
            self._landed, self._unconfirmed = {"node": [], "rack": []}, set()
            self._silent_until_s = {n: s - ahead_s for n, s in self._silent_until_s.items()}
            self._run.repairs.forget()
        if self._run.server_skew_ms - self._server_skew_ms > REMEMBER_MS:
            for fault in self._run.active():
                if fault.accepted:
                    fault.accepted, fault.spared = False, set(fault.nodes)

    def began(self, fault):
        """A condition that is back before it has cleared may be taken for the same one."""
        for old in self._run.faults:
            same = (old.kind, old.owner) == (fault.kind, fault.owner) and old.kind not in XIDS
            if same and old.ended_s is not None and old.over_s <= FORGET_S:
                fault.spared |= set(old.nodes) if old.accepted else old.spared

    def lost_the_log(self):
        # The store knows only of holds that are still open.
        self._landed = {"node": [], "rack": []}
        if not self._run.reports_boots:  # Nor does it know of boots, to explain a lifted drain.
            for node in list(self._lifted_s):
                self.lifted_by_another_tool(node)
        for fault in self._run.active():  # An Xid that was only in the log has gone with it.
            sent = not self._run.senders[fault.owner].events
            fault.unknowable |= fault.kind in XIDS and sent and not self._is_shown(fault)

    def _is_shown(self, fault, under=None):
        incidents = (each for each in self._run.store.incidents if under in (None, each.target))
        shown = (each for incident in incidents for each in incident.evidence)
        return any((f.kind, f.target.partition("/")[0]) == (fault.kind, fault.owner) for f in shown)

    def about_to_take(self, command):
        """A command acts at once, so the books must allow for that before it does."""
        if command.verb == "approve":
            self._approved.add(command.target)
        elif command.verb == "resume":
            self._was_paused, self._paused = self._paused, False

    def refused(self, command):
        if command.verb == "resume":
            self._paused = self._was_paused

    def took(self, command):
        run, target = self._run, command.target
        self.reached[command.verb] += 1
        if command.verb == "pause":
            self._paused = True
        elif command.verb == "silence":
            until_s = run.now_s + (command.end_ms - command.at_ms) // 1000
            self._silent_until_s[target] = max(until_s, self._silent_until_s.get(target, 0))
        elif command.verb in ("release", "reject"):
            self._accept(run.active(target), RACKS.get(target, (target,)))
            for fault in run.active():  # The slow nodes that made up the rack's fault.
                if self._is_shown(fault, under=target) and fault.kind not in XIDS:
                    fault.spared.add(fault.owner)
        elif command.verb == "clear":
            self._lifted_s.pop(target, None)
            run.repairs.cleared(target)

    def is_quiet(self, node):
        """Whether the service could tell a person's resume from a machine's."""
        run, sender = self._run, self._run.senders[node]
        seen = run.scheduler.last_read.get(node)
        watched = run.service and run.scheduler.working and seen and seen.standing == "ours"
        is_sent_down = any(
            h.target == node and h.mending.state == "running" for h in run.store.holds
        )
        may_boot = is_sent_down or sender.boots_s or run.now_s - sender.booted_s <= 2 * GRACE_S
        return watched and not may_boot

    def resumed_by_a_person(self, node):
        self.reached["resumed"] += 1
        self._resumed_s[node] = self._run.now_s
        self._accept(self._run.active(node), [node])
        self._wanted.discard(node)
        self._unconfirmed.discard(node)
        for nodes in self._of_rack_hold.values():
            nodes.discard(node)
        for fault in self._run.active(RACK_OF[node]):
            fault.spared.add(node)

    def lifted_by_another_tool(self, node):
        """If it took our drain over and lifted it between two readings, it looks like a person."""
        seen = self._run.scheduler.last_read.get(node)
        if node in self._wanted and not (seen and seen.standing in ("theirs", "down")):
            self.resumed_by_a_person(node)
            self._in_doubt.add(node)  # Unless it has rebooted too.

    def booted(self, node):
        """A resume just before a boot looks like a part of that boot."""
        if self._run.now_s - self._resumed_s.get(node, -(10**6)) <= 90:
            self._in_doubt.add(node)

    def lifted_by_a_machine(self, node):
        self.reached["lifted"] += 1
        self._lifted_s[node] = 0

    def _accept(self, faults, nodes):
        for fault in faults:
            fault.accepted |= self._is_shown(fault)
        for node in nodes:
            self._lifted_s.pop(node, None)
            self._run.repairs.settled(node)

    # What the service does.

    def keep(self, check, *given):
        """The service takes any error in an adapter for an outage, so this keeps it for later."""
        try:
            return check(*given)
        except AssertionError as error:
            self._broken = self._broken or error
            raise

    def is_spared(self, node):
        return self._paused or self._run.now_s < self._silent_until_s.get(node, -1)

    @_called_by_the_service
    def drained(self, order, nodes):
        run, is_rack = self._run, order.target in RACKS
        fresh = [node for node in nodes if node not in self._wanted | self._in_doubt]
        self._in_doubt -= set(nodes)
        self.reached["rack drain" if is_rack else "drain" if fresh else "retake"] += bool(nodes)
        held = self._held_with_rack(order.target) if is_rack else ()
        for node in fresh:
            faults = [each for each in run.faults if node in each.nodes]
            wanted = order.target in self._approved or any(map(self._may_drain, faults))
            wanted |= node in held or (is_rack and self._is_faulty(order.target))
            # A new leak has a rack that is still held take back the nodes that were resumed.
            resumed_s = self._resumed_s.get(node, run.now_s) if is_rack else run.now_s
            wanted |= any(f.owner == order.target and f.began_s > resumed_s for f in faults)
            assert wanted, f"1: {node} is drained, but is healthy or was accepted as it is"
        assert not (nodes and self._paused), f"4: {nodes} drained during a pause"
        own_rack = [n for n in RACKS.get(order.target, ()) if n in self._wanted]
        if fresh and order.target not in self._approved and len(own_rack) < 2:
            self._count_drain(order.target, is_rack)
        self._wanted.update(nodes)

    def _held_with_rack(self, rack):
        """A hold that was taken for a real fault of a rack wants its nodes out until it ends."""
        hold = next((h for h in self._run.store.holds if h.target == rack), None)
        if not hold or hold.state == "releasing":
            return ()
        if self._is_faulty(rack):
            self._of_rack_hold.setdefault(hold.id, set(RACKS[rack]))
        return self._of_rack_hold.get(hold.id, ())

    def _is_faulty(self, rack):
        """Most of its nodes slowing down together is a fault of the rack."""
        faults = self._run.faults
        slow = [f for f in faults if f.kind == "gpu.hw_slowdown" and f.owner in RACKS[rack]]
        slow = [f for f in slow if f.ended_s is None or self._may_drain(f)]
        own = [each for each in faults if each.owner == rack]
        return any(map(self._may_drain, own + slow * (len(slow) >= 2)))

    def _may_drain(self, fault):
        if fault.ended_s is None:
            return not fault.accepted
        return self._run.now_s - fault.ended_s <= FORGET_S or (
            fault.told and fault.over_s <= FORGET_S
        )

    def _count_drain(self, target, is_rack):
        run, scope = self._run, "rack" if is_rack else "node"
        window_s, most = (3600, 1) if is_rack else (600, BUDGETS["nodes"])
        landed = [(s, name) for s, name in self._landed[scope] if s > run.now_s - window_s]
        self._landed[scope] = [*landed, (run.now_s, target)]
        others = sum(not is_rack or name != target for _, name in landed)
        assert others < most, f"4: {target} is drained past the budget for a rate"
        if not is_rack:
            held = {node for node in self._unconfirmed if run.scheduler.holder[node] == "ours"}
            assert len(held) < MOST_HELD, f"4: {target} is drained with {held} held"
            alike = [node for node in held if RACK_OF[node] == RACK_OF[target]]
            assert len(alike) < BUDGETS["per_domain"], f"4: {target} is drained beside {alike}"
            out = [
                n for n, each in run.scheduler.last_read.items() if each.standing != "in_service"
            ]
            assert len(out) < MOST_OUT, f"4: {target} is drained with {out} out"
            self._unconfirmed.add(target)

    @_called_by_the_service
    def released(self, order):
        read = self._run.scheduler.last_read
        theirs = [node for node in order.nodes if read[node].standing == "theirs"]
        assert not theirs, f"4: the hold of another on {theirs} is lifted"
        self.reached["released"] += 1
        self.reached["mended"] += order.reason.endswith("has mended it")
        self._run.repairs.settled(order.target)
        self._wanted -= set(order.nodes)
        self._unconfirmed -= {order.target}
        self._approved.discard(order.target)

    @_called_by_the_service
    def checked(self, task, stop):
        node = task.node
        assert not self._run.scheduler.last_read[node].busy, f"4: {node} is tested while busy"
        self.reached["checked"] += 1
        return Result("failed" if self._run.active(node) else "done")

    # After every step.

    def check(self, step_s, settled):
        run = self._run
        if self._broken:
            raise self._broken
        for fault in run.faults:
            self._follow(fault, step_s)
        if run.service:
            self._server_skew_ms = run.service.clock() - run.true_ms
        if not (run.service and settled):
            return
        beating = (
            run.now_s - run.beat_s <= HEARTBEAT_S and not run.service.controller.health.troubles
        )
        for fault in run.active():
            if fault.shown_s > NOTICE_S and beating and not self._is_muted(fault):
                self._check_paged(fault)
                self._check_out_of_service(fault, step_s)
        if beating:
            run.repairs.check_told(step_s)
        self._check_retaken(step_s)
        self._check_api(step_s)

    def _follow(self, fault, step_s):
        sender = self._run.senders[fault.owner]
        current = self._run.can_send(sender) and not sender.blocks
        if fault.ended_s is None:
            fault.told |= bool(self._run.can_send(sender))
            fault.shown_s = fault.shown_s + step_s if current else 0
            if self._is_muted(fault):
                fault.shown_s = 0
        else:
            fault.over_s += step_s * bool(current)

    def _is_muted(self, fault):
        run = self._run
        settling = run.now_s - run.senders[fault.owner].booted_s <= GRACE_S
        silenced = run.now_s <= self._silent_until_s.get(fault.owner, -1)
        return fault.unknowable or silenced or (settling and fault.kind not in XIDS)

    def _pages_about(self, fault):
        def covers(page):
            named = {name.partition("/")[0] for name in (page.target, *page.members)}
            # A page that stands for many is not sent again for each one that joins them.
            crowd = page.target in ("storm", RACK_OF.get(fault.owner)) and page.kind == fault.kind
            return page.severity == "critical" and (fault.owner in named or crowd)

        return list(filter(covers, self._run.pager.open.values()))

    def _check_paged(self, fault):
        self.reached["paged"] += 1
        assert self._pages_about(fault), f"3: nobody has been paged for {fault}"

    def _check_out_of_service(self, fault, step_s):
        apart = fault.spared | self._lifted_s.keys()  # Lifted drains have a check of their own.
        serving = [n for n in fault.nodes if self._run.scheduler.in_service(n) and n not in apart]
        key = fault.owner, fault.kind
        self._astray_s[key] = self._astray_s[key] + step_s if serving and not fault.accepted else 0
        told = any(
            "Not drained" in page.drain or page.kind in ("rackwatch.budget", "rackwatch.scheduler")
            for page in self._pages_about(fault)
        )
        self.reached["waited"] += told
        # When a rack's shared trouble ends, what is left of it has three minutes to follow.
        shared = any(page.target == RACK_OF.get(fault.owner) for page in self._pages_about(fault))
        if self._astray_s[key] > FOLLOW_S + 20 + 180 * shared and self._run.scheduler.working:
            assert told, f"2: {serving} in service, and nobody has been told why, with {fault}"

    def _check_retaken(self, step_s):
        """A drain that a reboot has lifted is still wanted, though the reboot ended its fault."""
        run = self._run
        for node in list(self._lifted_s):
            if not run.scheduler.in_service(node) or node not in self._wanted:
                del self._lifted_s[node]
            elif run.scheduler.working and not self._paused and run.can_send(run.senders[node]):
                self._lifted_s[node] += step_s
                assert self._lifted_s[node] <= NOTICE_S, f"2: {node} is back in service unchecked"

    def _check_api(self, step_s):
        run, store, state = self._run, self._run.store, self._run.service.state
        assert bool(store.pause) == bool(state.marks.paused_by) == self._paused, "5: the pause"
        for name, shown, real in (
            ("silences", store.silences, state.silences),
            ("holds", store.holds, state.holds),
            ("incidents", store.incidents, state.open),
        ):
            assert sorted(map(repr, shown)) == sorted(map(repr, real.values())), f"5: the {name}"
        shown = {node for hold in store.holds if hold.state == "held" for node in hold.taken}
        ours = {node for node, holder in run.scheduler.holder.items() if holder == "ours"}
        wrong = shown ^ ours if run.scheduler.working else ()
        self._astray_s["api"] = self._astray_s["api"] + step_s if wrong else 0
        assert self._astray_s["api"] <= FOLLOW_S, f"5: the scheduler disagrees about {wrong}"

    def check_the_end(self):
        """Once all is mended and cleared, nothing is held and no page is left open."""
        run = self._run
        assert not any(run.scheduler.holder.values()), f"1: still held: {run.store.holds}"
        assert not run.pager.open, f"5: never resolved: {list(run.pager.open.values())}"
