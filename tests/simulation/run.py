"""One seeded life of a site: faults, people, other tools, outages and wrong clocks."""

import random
from functools import partial

import numpy as np

from rackwatch.control.adapters.configured import Adapters
from rackwatch.core.blocks import Block
from rackwatch.core.commands import Command
from rackwatch.core.records import Event
from rackwatch.core.settings.base import parse
from rackwatch.core.settings.site import Site
from tests.simulation.cluster import LOOP, RACK_OF, RACKS, XIDS, Fault, Pager, Scheduler, Sender
from tests.simulation.invariants import BUDGETS, GRACE_S, Invariants
from tests.simulation.repairs import BUDGET, TIMEOUT_S, Killed, Repairs
from tests.simulation.service import Log, Service, Store

START_MS = 1_800_000_000_000
STEP_S = 10
STEPS = 180
DAY_MS = 86_400_000


def _site(repair_mode):
    # Nothing here sends what these read, and they would take a third of the time.
    unused = ("coolant.inferred", "gpu.straggler", "power.overload")
    actions = {
        "mode": "auto",
        "budgets": BUDGETS,
        "boot_grace_s": GRACE_S,
        "read_scheduler_s": STEP_S,
        "repair": {"mode": repair_mode, "budget": BUDGET, "timeout_s": TIMEOUT_S},
        "release": {"healthy_s": 120},
    }
    racks = [{"name": name, "nodes": nodes} for name, nodes in RACKS.items()]
    rules = {name: {"mode": "off"} for name in unused}
    return parse(Site, {"racks": racks, "rules": rules, "actions": actions})


SITES = {mode: _site(mode) for mode in ("observe", "auto")}
# How often each thing happens, in a run that has it at all.
WEIGHTS = {
    "fail": 6,
    "leak": 1,
    "recover": 2,
    "reboot": 3,
    "mend": 2,
    "command": 3,
    "pause": 1,
    "silence": 1,
    "other_tool": 4,
    "resume_by_hand": 1,
    "job": 1,
    "skew": 2,
    "cut_off": 3,
    "upload_history": 1,
    "crash": 2,
    "outage": 1,
    "set_server_clock": 1,
    "break_pager": 1,
    "break_scheduler": 1,
    "fill_disk": 0.5,
    "lose_log": 0.5,
    "damage_checkpoint": 0.5,
}


class Run:
    """Each method that `WEIGHTS` names makes one thing happen. `story` lists what did."""

    def __init__(self, seed):
        self.rng = rng = random.Random(seed)
        # Leaving out half of them lets the rest meet each other more often.
        self.weights = {n: w for n, w in WEIGHTS.items() if n == "fail" or rng.random() < 0.5}
        self.now_s, self.server_skew_ms = 0, 0
        self.story, self.faults, self._later = [], [], []
        self.senders = {name: Sender(name) for name in (*RACK_OF, *RACKS)}
        self.invariants, self.repairs = Invariants(self), Repairs(self, seed)
        self.scheduler = Scheduler(self.invariants.drained, self.invariants.released)
        self.reports_boots = rng.random() < 0.5
        self.pager, self.log, self.store = Pager(), Log(), Store()
        self.beat_s = -(10**6)
        self.service = None
        self._start()

    @property
    def true_ms(self):
        return START_MS + self.now_s * 1000

    def active(self, owner=None):
        return [f for f in self.faults if f.ended_s is None and owner in (None, f.owner)]

    def play(self):
        for step in range(STEPS):
            if step > 6 and self.rng.random() < 0.16:
                [name] = self.rng.choices(list(self.weights), list(self.weights.values()))
                getattr(self, name)()
            self.step()
        self._put_all_right()
        self.invariants.check_the_end()

    def step(self, rounds=8):
        self.now_s += STEP_S
        due = [act for at_s, act in self._later if at_s <= self.now_s]
        self._later = [(at_s, act) for at_s, act in self._later if at_s > self.now_s]
        for act in due:
            act()
        sent = []
        for sender in self.senders.values():
            if sender.boots_s is None:
                sender.read(self.true_ms - 2000, [fault.kind for fault in self.active(sender.name)])
            if self.can_send(sender):
                sent += sender.take(most_blocks=12)
        if self.service:
            if sent:
                self.service.send(sent)
            self._serve(rounds)
        self.invariants.check(STEP_S, settled=rounds > 2)

    def _serve(self, rounds=8):
        try:
            self.service.step(rounds)
        except Killed:
            self.say("the service is killed")
            self._start()
            self._serve(rounds)

    def can_send(self, sender):
        return self.service and not (self.log.full or sender.cut_off or sender.boots_s)

    def say(self, *words):
        self.story.append(f"{self.now_s:5} s  {' '.join(map(str, words))}")

    def _after(self, choices_s, act):
        self._later.append((self.now_s + self.rng.choice(choices_s), act))

    def _for_a_while(self, thing, name, value, choices_s):
        if (usual := getattr(thing, name)) in (None, False, 0) or name == "working":
            if usual == value:
                return
            setattr(thing, name, value)
            self.say(getattr(thing, "name", type(thing).__name__), name, value)

            def restore():
                setattr(thing, name, usual)
                self.say(getattr(thing, "name", type(thing).__name__), name, usual)

            self._after(choices_s, restore)

    def _node(self):
        """Trouble comes where there is trouble already."""
        troubled = [node for fault in self.active() for node in fault.nodes]
        troubled += [node for node, holder in self.scheduler.holder.items() if holder]
        return self.rng.choice(troubled if troubled and self.rng.random() < 0.7 else list(RACK_OF))

    # The hardware.

    def fail(self):
        node = self.rng.choice((self._node(), self.rng.choice(list(RACK_OF))))
        kind = self.rng.choice(("gpu.lost", "gpu.memory_failing", "gpu.hw_slowdown"))
        if fault := self._break(node, kind):
            self.repairs.may_return(fault)

    def _break(self, node, kind):
        if not self.senders[node].boots_s and (fault := self._begin(kind, node)) and kind in XIDS:
            self.senders[node].note(self.true_ms + 1, f"{node}/gpu0", XIDS[kind])
            return fault
        return None

    def _end_until_it_returns(self, faults, after_s):
        def come_back(old):
            if old.returns and (fault := self._break(old.owner, old.kind)):
                fault.returns = True

        self._end(faults)
        for fault in (each for each in faults if each.returns):
            self._later.append((self.now_s + after_s, partial(come_back, fault)))

    def _mend_for_good(self, node=None):
        for fault in (each for each in self.faults if node in (None, each.owner)):
            fault.returns = False

    def reset(self, node):
        """It mends failing memory, and nothing else."""
        mended = [each for each in self.active(node) if each.kind == "gpu.memory_failing"]
        self._end_until_it_returns(mended, 30)
        if mended:
            self.senders[node].note(self.true_ms + 2, f"{node}/gpu0", "gpu.reset")

    def leak(self):
        if fault := self._begin("coolant.leak", self.rng.choice(list(RACKS))):
            self._after((60, 200, 900), lambda: self._end([fault]))

    def recover(self):
        self._end([each for each in self.active(self._node()) if each.kind not in XIDS])

    def _begin(self, kind, owner):
        alike = XIDS if kind in XIDS else (kind,)
        if any(fault.kind in alike for fault in self.active(owner)):
            return None
        self.faults.append(Fault(kind, owner, self.now_s))
        self.invariants.began(self.faults[-1])
        self.say(owner, "has", kind)
        return self.faults[-1]

    def _end(self, faults):
        for fault in (each for each in faults if each.ended_s is None):
            fault.ended_s = self.now_s
            self.say(fault.owner, "is over", fault.kind)

    def reboot(self, node=None, lifts=False, down_s=None):
        """Half of the time, the scheduler lifts whatever drain the node has as it comes back."""
        lifts = lifts or (node is None and self.rng.random() < 0.5)
        node = node or self._node()
        sender, scheduler = self.senders[node], self.scheduler
        if sender.boots_s:
            return
        self.say(node, "reboots", "and its drain will be lifted" * lifts)
        down_s = down_s or self.rng.choice((20, 90))
        self._end_until_it_returns([f for f in self.active(node) if f.kind in XIDS], down_s + 40)
        sender.boots_s = self.now_s + down_s
        scheduler.down.add(node)
        scheduler.busy.discard(node)

        def boot():
            sender.boots_s, sender.booted_s = None, self.now_s
            sender.note(self.true_ms - 5000, node, "node.boot")
            scheduler.down.discard(node)
            self.invariants.booted(node)
            self.repairs.settled(node)
            if self.reports_boots:
                scheduler.boot_ms[node] = self.true_ms + self.server_skew_ms - 5000
            if lifts and scheduler.holder[node] == "ours":
                scheduler.holder[node] = ""
                self.invariants.lifted_by_a_machine(node)

        self._later.append((sender.boots_s, boot))

    def job(self):
        self.scheduler.busy ^= {self._node()}

    def skew(self):
        sender = self.senders[self.rng.choice((self._node(), self.rng.choice(list(self.senders))))]
        skew_ms = self.rng.choice((-3_600_000, -400_000, 360_000, 7_200_000, -30 * DAY_MS))
        self._for_a_while(sender, "skew_ms", skew_ms, (100, 600, 3000))

    def cut_off(self):
        sender = self.senders[self.rng.choice((self._node(), self.rng.choice(list(self.senders))))]
        self._for_a_while(sender, "cut_off", True, (40, 300, 800))

    def upload_history(self):
        if not self.service or self.log.full:
            return
        rack, node, then_ms = self.rng.choice(list(RACKS)), self._node(), self.true_ms - 3 * DAY_MS
        self.say("old faults of", rack, "and", node, "are uploaded")
        wet = (np.arange(60) < 6).astype(float)[:, None]
        times_ms = then_ms + 10_000 * np.arange(60)
        leak = Block(LOOP, (rack,), np.zeros(60, np.int64), times_ms, wet)
        xid = Event(then_ms, f"{node}/gpu1", "xid.79")
        self.service.send([leak, xid, Event(then_ms + 600_000, node, "node.boot")])

    # People, and other tools.

    def _give(self, verb, target="", **more):
        """Returns whether the controller has taken it."""
        if not self.service:
            return False
        identity = f"command-{len(self.story)}"
        command = Command(
            verb, "ops", target, "why", id=identity, at_ms=self.service.clock(), **more
        )
        self.service.command(command)
        self.invariants.about_to_take(command)
        self._serve()
        receipt = self.store.tables["receipts"][identity]
        self.say(verb, target, "->", receipt.detail)
        if receipt.outcome == "done":
            self.invariants.took(command)
        else:
            self.invariants.refused(command)
        return receipt.outcome == "done"

    def command(self):
        if holds := self.store.holds:
            hold = self.rng.choice(holds)
            verbs = ("approve", "reject") if hold.state == "waiting" else ("release",)
            self._give(self.rng.choice(verbs), hold.target, hold=hold.id, incidents=hold.incidents)

    def mend(self):
        node = self._node()
        self._mend_for_good(node)
        self._end(self.active(node))
        self.reboot(node)
        self._after((100, 150), lambda: self.active(node) or self._give("clear", node))

    def pause(self):
        if self._give("pause"):
            self._after((100, 700), self._resume)

    def _resume(self):
        if not self._give("resume") and self.store.pause:
            self._after((STEP_S,), self._resume)

    def silence(self):
        if self.service:
            end_ms = self.service.clock() + 1000 * self.rng.choice((100, 700))
            self._give("silence", self._node(), end_ms=end_ms)

    def other_tool(self):
        node = self._node()
        if self.scheduler.holder[node] != "theirs":
            self.say("another tool holds", node)
            self.scheduler.holder[node] = "theirs"
            self._after((40, 300), lambda: self._lift(node, "theirs"))

    def resume_by_hand(self):
        node = self._node()
        if self.scheduler.holder[node] == "ours" and self.invariants.is_quiet(node):
            self._lift(node, "ours")
            self.invariants.resumed_by_a_person(node)

    def _lift(self, node, holder):
        self.say("the hold on", node, "is lifted; it was", holder)
        self.scheduler.holder[node] = ""
        if holder == "theirs":
            self.invariants.lifted_by_another_tool(node)

    # The service, and what it depends on.

    def _start(self):
        def beat():
            self.beat_s = self.now_s

        def wall_ms():
            return self.true_ms + self.server_skew_ms

        performers = {"check": self.invariants.checked, **self.repairs.performers}
        adapters = Adapters(
            {"default": self.scheduler}, {"pager": self.pager}, beat, {"default": performers}
        )
        site = SITES[self.repairs.mode]
        self.service = Service(site, self.log, self.store, adapters, wall_ms, lambda: self.now_s)
        self.invariants.started()

    def crash(self):
        if self.service:
            self.say("the service crashes")
            self.step(rounds=self.rng.choice((0, 1, 2)))
            self._start()

    def outage(self):
        if self.service:
            self.say("the service stops")
            self.service = None
            self._after((100, 800), lambda: (self.say("the service starts"), self._start()))

    def lose_log(self):
        if self.service and not self.log.full:
            self.say("the log is lost")
            self.log = Log()
            self.invariants.lost_the_log()
            self._start()

    def damage_checkpoint(self):
        if self.service and (saved := self.log.saved.get("detector-0")):
            self.say("the checkpoint is damaged")
            self.log.saved["detector-0"] = saved[:-20]
            self._start()

    def set_server_clock(self):
        skew_ms = self.rng.choice((DAY_MS, 430 * DAY_MS, -3_600_000))
        self._for_a_while(self, "server_skew_ms", skew_ms, (10, 10, 500))

    def break_pager(self):
        self._for_a_while(self.pager, "trouble", self.rng.choice(("refuses", "down")), (60, 500))

    def break_scheduler(self):
        self._for_a_while(self.scheduler, "working", False, (30, 400))

    def fill_disk(self):
        self._for_a_while(self.log, "full", True, (30, 400))

    def _put_all_right(self):
        self.say("everything is put right")
        self._mend_for_good()
        while self._later:
            self._later = [(self.now_s, act) for _, act in self._later]
            self.step()
        self.scheduler.busy.clear()
        for node in sorted({fault.owner for fault in self.active() if fault.kind in XIDS}):
            self.reboot(node)
        self._end(self.active())
        while self._later or any(sender.blocks for sender in self.senders.values()):
            self.step()
        for _ in range(15):
            self.step()
        for owner in self.senders:
            if not self._give("clear", owner):  # It is in the middle of a repair.
                assert self._give("reject", owner) and self._give("clear", owner)
        for _ in range(40):
            self.step()
            if not (self.store.holds or self.pager.open):
                break


def play(seed):
    """Raises `AssertionError`, with the story so far, if an invariant is broken."""
    run = Run(seed)
    try:
        run.play()
    except Exception as error:
        error.add_note("\n".join([f"Seed {seed}, at {run.now_s} s, after:", *run.story]))
        raise
    return run
