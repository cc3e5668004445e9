"""Carries out what a hold has asked to be done on its nodes: evidence, a repair or a check."""

import logging
import threading
from collections.abc import Mapping

from rackwatch.control.adapters.configured import Adapters
from rackwatch.control.adapters.protocols import Refused, Result, Task, TaskName
from rackwatch.core.errors import UnavailableError
from rackwatch.core.findings import stable_id
from rackwatch.core.holds import Hold
from rackwatch.core.settings.actions import ActionSettings

logger = logging.getLogger(__name__)

_EVIDENCE_TIMEOUT_S = 600


def perform(
    hold: Hold,
    names: Mapping[str, str],
    adapters: Adapters,
    settings: ActionSettings,
    stop: threading.Event,
) -> Result:
    """Goes from node to node until one does not end well. `names` are the scheduler's, by ours."""
    name, timeout_s, devices = _task_of(hold, settings)
    result = Result("not_run", "it was called off")
    for node, scheduler_name in names.items():
        identity = stable_id(hold.id, hold.errands, node)
        task = Task(
            identity, node, scheduler_name, timeout_s, devices, hold.cause, scheduler=hold.scheduler
        )
        try:
            result = _perform(name, task, adapters, stop)
        except Exception as error:  # Even a bug is an outcome, or its hold would wait for ever.
            logger.exception("cannot carry out the %s of %r", name, node)
            result = Result("unknown", str(error) or type(error).__name__)
        if result.ending != "done":
            break
    return result


def _task_of(hold: Hold, settings: ActionSettings) -> tuple[TaskName, float, tuple[str, ...]]:
    if hold.errand == "check":
        return "check", settings.release.check_timeout_s, ()
    repair = hold.mending.repairs[-1]
    if hold.errand == "evidence":
        return "evidence", _EVIDENCE_TIMEOUT_S, repair.devices
    return repair.step, settings.repair.timeout_s, repair.devices


def _perform(name: TaskName, task: Task, adapters: Adapters, stop: threading.Event) -> Result:
    if not (performer := adapters.performers.get(task.scheduler, {}).get(name)):
        return Result("not_run", f"the site file no longer has a way to do its {name}")
    if why := _why_not_now(name, task, adapters):
        return Result("not_run", why)
    if stop.is_set():
        return Result("not_run", "it was called off")
    # A step that has begun is left to finish: a reset that is cut short can wedge a GPU.
    return performer(task, stop if name in ("check", "evidence") else threading.Event())


def _why_not_now(name: TaskName, task: Task, adapters: Adapters) -> str:
    """The controller decided on an older reading, and the node may have taken a job since."""
    scheduler = adapters.schedulers.get(task.scheduler)
    try:
        nodes = scheduler.nodes() if scheduler else {}
    except (UnavailableError, Refused) as error:
        return f"the scheduler's state is not known: {error}"
    if nodes is None:
        return ""
    node = nodes.get(task.scheduler_name)
    if not node or node.standing != "ours":
        return "Rackwatch's drain is no longer on it"
    return node.why_not_idle(name)
