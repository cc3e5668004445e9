"""A live controller on a clock of our own, with a scheduler and pagers that are only dicts."""

from dataclasses import replace

from rackwatch.control import scheduler_names
from rackwatch.control.adapters.protocols import NodeState, Order, Result
from rackwatch.control.adapters.tasks import build_performers
from rackwatch.control.cluster_view import Wiring
from rackwatch.control.controller import Controller
from rackwatch.control.drains.lifecycle import Outcome
from rackwatch.control.paging.delivery import Delivered
from rackwatch.control.scheduler_view import SchedulerReading
from rackwatch.control.state import State
from rackwatch.core.commands import Command
from rackwatch.core.decisions import Pulse, decode_control, encode_control
from rackwatch.core.errors import UnavailableError
from rackwatch.core.findings import Finding, Renewal
from rackwatch.core.holds import DEFAULT_SCHEDULER
from rackwatch.core.settings.base import parse
from rackwatch.core.settings.site import Site
from rackwatch.core.topology import Topology

START_MS = 1_750_000_000_000
STEP_S = 15
IN_SERVICE = NodeState("in_service")


class FakeScheduler:
    """Keeps to `ports.Scheduler`, and lists each change that it makes."""

    def __init__(self, names):
        self.states = dict.fromkeys(names, IN_SERVICE)
        self.changes, self.ended = [], []  # `ended` are the nodes whose jobs were to be.
        self.trouble = None  # An exception for every drain and release.
        self.readable = True

    def nodes(self):
        if not self.readable:
            raise UnavailableError("no answer")
        return dict(self.states)

    def drain(self, order):
        self._change(order, "drain", "in_service", NodeState("ours", order.reason))
        if order.rebooted:
            self._change(order, "drain", "down", NodeState("ours", order.reason))
        self.ended += order.nodes * order.ends_jobs
        return {name: self.states[name] for name in order.nodes if name in self.states}

    def release(self, order):
        self._change(order, "release", "ours", IN_SERVICE)

    def _change(self, order, verb, standing, new):
        if self.trouble:
            raise self.trouble
        for name in order.nodes:
            if name in self.states and self.states[name].standing == standing:
                self.states[name] = new
                self.changes.append((verb, name))

    def having(self, standing):
        return [name for name, node in self.states.items() if node.standing == standing]


def site_of(racks, nodes, actions, /, **more):
    listed = [
        {
            "name": f"r{rack + 1}",
            "nodes": f"n[{rack * nodes + 1}-{(rack + 1) * nodes}]",
            "cdu": f"cdu{rack // 4 + 1}",
        }
        for rack in range(racks)
    ]
    return parse(Site, {"racks": listed, "actions": actions, **more})


def finding(topology, at_ms, target, kind, severity="critical", **more):
    place = topology.place(target, "gpu" if "/" in target else "loop")
    summary = f"{target} has {kind}; mend it."
    return Finding(
        at_ms, kind, more.pop("signal", kind), target, place, kind, severity, summary, **more
    )


class Rig:
    """Racks r1, r2, … of nodes n1, n2, …, four racks to a CDU. By default it is in auto mode."""

    def __init__(self, racks=60, nodes=18, site=None, pagers=("pager",), **actions):
        self._shape, self._more = (racks, nodes), site or {}
        self._actions = {"mode": "auto", **actions}
        self.site = site_of(racks, nodes, self._actions, **self._more)
        self.topology = Topology(self.site)
        self.scheduler = FakeScheduler(self.topology.rack_of_node)
        self.schedulers = {DEFAULT_SCHEDULER: self.scheduler}
        self.wiring = Wiring(pagers=tuple(pagers))
        self._wire()
        self.now_ms = START_MS
        self.log, self.pages, self.receipts, self.checked = [], [], [], []
        self.actions = {}
        self.performed = []  # Each repair's step and node, and each saving of evidence.
        self.results = {}  # By task, if it is not to end well.
        self.pulsing = self.delivering = self.running_errands = True
        self._conditions = {}
        self.restart()

    @property
    def state(self):
        return self.controller.state

    @property
    def drained(self):
        return self.scheduler.having("ours")

    def hold(self, target):
        return self.state.holds[target]

    def listed(self, type_):
        return [(each.target, each.status) for each in self.actions.values() if each.type == type_]

    def sent(self):
        return [(page.event, page.target) for _, page in self.pages]

    def snapshot(self, state=None):
        return encode_control((state or self.state).snapshot())

    def restart(self, after_s=0):
        self.now_ms += int(after_s * 1000)
        state = State()
        for record in self.log:
            state.recover(decode_control(record))
        self.log = [self.snapshot(state)]
        self.controller = Controller(self.site, state, self.wiring)
        self.give()  # As in life, it decides once before it has read the scheduler.
        self.give(*self.surroundings())

    def configure(self, **actions):
        self._actions |= actions
        self.reload(site_of(*self._shape, self._actions, **self._more))

    def reload(self, site):
        self.site, self.topology = site, Topology(site)
        self._wire()
        self.controller.reconfigure(site, self.wiring)
        self.give()

    def _wire(self):
        tasks = {n: frozenset(build_performers(self.site, None, n)) for n in self.schedulers}
        self.wiring = replace(self.wiring, schedulers=frozenset(self.schedulers), tasks=tasks)

    def give(self, *inputs):
        """Applies the inputs, and then the outcomes of whatever they lead to."""
        for _ in range(20):
            self.controller.apply(inputs, self.now_ms)
            if decision := self.state.take_changes():
                self.log.append(encode_control(decision))
                self.actions |= decision.actions
                self.receipts += decision.receipts
                self.recorded(decision)
            if not (inputs := [*self._errands(), *self._deliveries()]):
                return
        raise AssertionError("the controller goes on calling while no time passes")

    def recorded(self, decision):
        """For a subclass to look at."""

    def _errands(self):
        holds = [hold for hold in self.state.holds.values() if hold.errand]
        return list(map(self.carry_out, holds)) if self.running_errands else []

    def carry_out(self, hold):
        if hold.errand == "check":
            self.checked += hold.errand_nodes
            return Outcome(hold, result=self.results.get("check", Result("done")))
        if hold.errand in ("evidence", "repair"):
            task = hold.mending.repair.step if hold.errand == "repair" else hold.errand
            self.performed.append((task, hold.target))
            return Outcome(hold, result=self.results.get(task, Result("done")))
        try:
            order = Order(hold.id, hold.target, hold.errand_nodes, hold.cause)
            order = replace(order, rebooted=hold.mending.has_rebooted)
            order = replace(order, ends_jobs=hold.mending.ends_jobs)
            return Outcome(hold, getattr(self.schedulers[hold.scheduler], hold.errand)(order) or {})
        except RuntimeError as error:
            return Outcome(hold, {}, str(error), not isinstance(error, UnavailableError))

    def _deliveries(self):
        for action_id, delivery in self.state.outbox.items() if self.delivering else ():
            for pager in delivery.pagers:
                self.pages.append((pager, delivery.page))
                yield Delivered(action_id, pager)

    def surroundings(self):
        readings = list(map(self._read, self.schedulers))
        return [*readings, Pulse(self.now_ms, 0, 0)] if self.pulsing else readings

    def _read(self, name):
        try:
            nodes = self.schedulers[name].nodes()
        except UnavailableError as error:
            return SchedulerReading(self.now_ms, error=str(error), scheduler=name)
        if nodes and self.site.schedulers:
            nodes = scheduler_names.own(self.topology, name, nodes)
        return SchedulerReading.of(self.now_ms, nodes, name)

    def wait(self, seconds):
        """Time passes, and detectors repeat each condition every five minutes."""
        end_ms = self.now_ms + int(seconds * 1000)
        while self.now_ms < end_ms:
            self.now_ms = min(end_ms, self.now_ms + STEP_S * 1000)
            due = [f for f in self._conditions.values() if self.now_ms - f.at_ms >= 300_000]
            again = [replace(each, at_ms=self.now_ms) for each in due if self.pulsing]
            self._conditions |= {each.key: each for each in again}
            self.give(*self.surroundings(), *again)
        return self

    def xid(self, *nodes, age_s=0, gpu=0, kind="gpu.lost"):
        at_ms = self.now_ms - int(age_s * 1000)
        more = {"signal": "xid.79", "until_renewed": True}
        self.give(*(finding(self.topology, at_ms, f"{n}/gpu{gpu}", kind, **more) for n in nodes))
        return self

    def begin(self, kind, *targets, severity="critical"):
        """Conditions start, and have time to open their incidents."""
        new = [finding(self.topology, self.now_ms, target, kind, severity) for target in targets]
        self._conditions |= {each.key: each for each in new}
        self.give(*new)
        return self.wait(STEP_S)

    def end(self, kind, *targets):
        over = [f for f in self._conditions.values() if f.kind == kind and f.target in targets]
        self._conditions = {key: f for key, f in self._conditions.items() if f not in over}
        self.give(*(replace(each, at_ms=self.now_ms, firing=False) for each in over))
        return self

    def boot(self, *nodes):
        self.now_ms += 1
        self.give(*(Renewal(self.now_ms, node) for node in nodes))
        return self

    def command(self, verb, target="", for_s=None, **more):
        if for_s:
            more["end_ms"] = self.now_ms + for_s * 1000
        command = Command(verb, "ada", target, "a reason", **{"at_ms": self.now_ms, **more})
        self.give(command)
        return next(each for each in self.receipts if each.command.id == command.id)


def spread(count):
    """Nodes that are each in a rack of their own, in the default rig."""
    return [f"n{1 + 18 * rack}" for rack in range(count)]
