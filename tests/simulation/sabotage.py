"""Ways to take one fix out of the service, to show that the simulation would notice."""

from contextlib import ExitStack, contextmanager
from unittest.mock import patch

# For each fault: what to replace, and with what, so that the service has it again.
FAULTS = {
    "a drain that a reboot lifted is taken for a person's resume": {
        "control.drains.reconcile._boots_count_from_ms": lambda *_: float("inf"),
        "control.drains.reconcile.after_boot": lambda *_: (),
    },
    "uploaded history is taken for the present": {
        "models.engine.dating.CURRENT_MS": float("inf"),
    },
    "a sender's clock is believed": {
        "models.engine.clocks._AHEAD_MS": float("inf"),
    },
    "the heartbeat goes on while the pager refuses": {
        "control.watchdog._undelivered": lambda *_: iter(()),
    },
    "a refused resolve is dropped": {
        "control.paging.delivery._OWED_MS": -1,
    },
    "a new log asks the store nothing": {
        "control.controller.recall": lambda *_: None,
    },
    "a node is repaired under its jobs": {
        "control.adapters.protocols.NodeState.why_not_idle": lambda node, task: (
            "busy" * (node.busy and task == "check")
        ),
    },
    "a node's repairs are not remembered": {
        "control.marks.Marks.repairs_of": lambda *_: [],
    },
    "a repair that fails is kept quiet": {
        "control.paging.self_alerts.SelfAlerts._repairs": lambda *_: None,
    },
}


@contextmanager
def with_fault(name):
    with ExitStack() as stack:
        for target, broken in FAULTS[name].items():
            stack.enter_context(patch(f"rackwatch.{target}", broken))
        yield
