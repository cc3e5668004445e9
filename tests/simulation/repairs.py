"""What a reset, a reboot or a power cycle does to a simulated node, and the rules for them."""

import random
from collections import defaultdict
from functools import partial

from rackwatch.control.adapters.protocols import Result
from rackwatch.core.repairs import STEPS
from tests.simulation.cluster import RACK_OF, XIDS

BUDGET = {"at_once": 1, "repairs": 3, "window_s": 600}
TIMEOUT_S = 200


class Killed(BaseException):
    """The end of the service, between a step's intent and its outcome."""


class Repairs:
    """The site's commands. Their chances are their own, so a seed keeps the rest of its story."""

    def __init__(self, run, seed):
        self._run, self._rng = run, random.Random(f"repairs {seed}")
        self.mode = self._rng.choice(("observe", "auto", "auto"))
        self._steps = set()  # Each with its node, and the number of that node's fault.
        self._untold_s = {}  # By node: for how long a working service could have told of a failure.
        self._taken = defaultdict(list)  # By node: the steps since a person last cleared it.
        self._begun_s = []

    @property
    def performers(self):
        return {step: partial(self._take, step) for step in STEPS}

    def may_return(self, fault):
        fault.returns = self.mode == "auto" and self._rng.random() < 0.3

    def cleared(self, node):
        self._taken.pop(node, None)
        self._steps = {each for each in self._steps if each[1] != node}
        self.settled(node)

    def settled(self, node):
        """It has booted, is back in service, or is a person's, so a failed step is no news."""
        self._untold_s.pop(node, None)

    def check_told(self, step_s):
        told = {p.target for p in self._run.pager.open.values() if p.kind == "rackwatch.repair"}
        # A pager that fails has a minute, and then the heartbeat stops.
        due_s = 30 + 60 * bool(self._run.pager.trouble)
        for node in self._untold_s.keys() - told:
            self._untold_s[node] += step_s
            assert self._untold_s[node] <= due_s, f"3: nobody is told that {node} is not mended"

    def forget(self):
        """As the service rightly does, when it starts on a clock that is days ahead."""
        self._taken.clear()
        self._steps.clear()
        self._begun_s.clear()

    def _take(self, step, task, stop):
        run, node = self._run, task.node
        run.invariants.keep(self._check, step, task)
        luck = self._rng.choices(("works", "is lost", "fails", "does not run"), (7, 1, 1, 1))[0]
        run.say(node, "is given a", step, "that", luck)
        run.invariants.reached[step] += 1
        if luck == "does not run":
            return Result("not_run")
        self._taken[node].append(step)
        self._begun_s.append(run.now_s)
        self._steps.add(self._key(step, node))
        is_killed = self._rng.random() < 0.15
        if luck != "works":
            self._untold_s[node] = 0 if luck == "fails" and not is_killed else -TIMEOUT_S - 90
        elif step == "reset":
            run.reset(node)
        else:
            run.reboot(node, lifts=self._rng.random() < 0.3, down_s=self._rng.choice((20, 90)))
        if is_killed:
            raise Killed
        return Result({"works": "done", "fails": "failed", "is lost": "unknown"}[luck])

    def _key(self, step, node):
        return step, node, sum(f.owner == node and f.kind in XIDS for f in self._run.faults)

    def _check(self, step, task):
        run, node, taken = self._run, task.node, self._taken[task.node]
        assert self.mode == "auto", f"6: {node} is given a {step} in observe mode"
        assert run.scheduler.holder[node] == "ours", f"6: {node} is not ours to {step}"
        assert node not in run.scheduler.busy, f"4: {node} is given a {step} while busy"
        assert not run.invariants.is_spared(node), f"4: {node} is repaired in a pause or silence"
        assert self._key(step, node) not in self._steps, f"6: a {step} of {node} is repeated"
        broken = any(each.owner == node and each.kind in XIDS for each in run.faults)
        assert broken, f"6: {node} is given a {step}, but never needed one"
        wet = any(fault.shown_s > 30 for fault in run.active(RACK_OF[node]))
        assert not wet, f"6: {node} is given a {step} while its rack leaks"
        assert len(taken) < 2, f"6: {node} is given a {step} after {taken}"
        lately = sum(at_s > run.now_s - BUDGET["window_s"] + 30 for at_s in self._begun_s)
        assert lately < BUDGET["repairs"], f"4: {node} is repaired past the budget"
