"""A reboot by `scontrol reboot`, which must not cost the node our hold.

`ASAP` and `nextstate` would each lift the drain, so neither is given. Before 23.11.6, Slurm also
drops the drain of a node that outlasts `ResumeTimeout`, and `ReturnToService=2` then gives it jobs
as soon as it is back. It never drops a FAIL, so on such a cluster the hold is a FAIL meanwhile.
"""

import logging
import re
import threading
import time

from rackwatch.control.adapters.protocols import Performer, Refused, Result, Task, TryLater
from rackwatch.control.adapters.schedulers.orders import is_plain
from rackwatch.control.adapters.schedulers.slurm import Slurm
from rackwatch.control.adapters.schedulers.slurm_nodes import SlurmNode, sign_reason

logger = logging.getLogger(__name__)

REAL_REBOOT_S = 900  # A GPU server's firmware alone can take ten minutes.

_KEEPS_DRAINS_SINCE = (23, 11, 6)
_POLL_S = 2
_KEYWORDS = ("asap", "force")  # scontrol would take such a name for a flag, and reboot every node.
_SETTING = re.compile(r"^(\w+) *= (.*)$", re.M)


def drops_drains(config: dict[str, str]) -> bool:
    """Whether a node that is late from its reboot would return to service by itself."""
    version = tuple(map(int, re.findall(r"\d+", config.get("SLURM_VERSION", ""))[:3]))
    return config.get("ReturnToService") == "2" and version < _KEEPS_DRAINS_SINCE


class SlurmReboot:
    """The performer of reboots through Slurm. `otherwise` is for want of a RebootProgram."""

    def __init__(self, slurm: Slurm, otherwise: Performer | None) -> None:
        self._slurm, self._otherwise = slurm, otherwise
        self._has_warned = False

    def __call__(self, task: Task, stop: threading.Event) -> Result:
        name = task.scheduler_name
        if not is_plain(name) or name.lower() in _KEYWORDS:
            return Result("no_way", f"scontrol cannot reboot a node named {name!r}")
        try:
            config = dict(_SETTING.findall(self._slurm.run("scontrol", "show", "config")))
            node = self._held(name)
            has_program = config.get("RebootProgram", "(null)").strip() not in ("(null)", "")
            guards = bool(node and has_program and drops_drains(config))
            if guards:
                self._slurm.hold([name], "FAIL", task.reason)
        except (TryLater, Refused) as error:
            return Result("not_run", str(error))
        if not node:
            return Result("not_run", "Rackwatch's drain is no longer on it")
        if not has_program:
            lacking = Result("no_way", "slurm.conf has no RebootProgram")
            return self._otherwise(task, stop) if self._otherwise else lacking
        caution = self._caution(config)
        result = Result("done", "Slurm is rebooting it already")
        if not node.state.rebooting:
            result = self._ask(task)
        if guards:
            self._drain_when_over(task, stop)
        return Result(result.ending, "; ".join(filter(None, (result.detail, caution))))

    def _held(self, name: str) -> SlurmNode | None:
        node = self._slurm.read([name]).get(name)
        return node if node and node.state.standing == "ours" else None

    def _caution(self, config: dict[str, str]) -> str:
        given = re.match(r"\d+", config.get("ResumeTimeout", ""))
        if not given or int(given[0]) >= REAL_REBOOT_S:
            return ""
        caution = (
            f"Slurm's ResumeTimeout of {given[0]} s is too short for a real reboot, so it will"
            f" call the node DOWN; set it to {REAL_REBOOT_S} or more"
        )
        if not self._has_warned:
            self._has_warned = True
            logger.warning("%s", caution)
        return caution

    def _ask(self, task: Task) -> Result:
        reason = f"reason={sign_reason(task.reason)}"
        try:
            self._slurm.run("scontrol", "reboot", reason, task.scheduler_name)
        except Refused as error:
            return Result("not_run", str(error))
        except TryLater as error:  # Unless it never got through, slurmctld may have taken it.
            return Result("not_run" if "(connect failure)" in str(error) else "unknown", str(error))
        return Result("done", "Slurm has been asked to reboot it")

    def _drain_when_over(self, task: Task, stop: threading.Event) -> None:
        """A FAIL that is left holds the node just as well, and a release lifts it too."""
        name, deadline = task.scheduler_name, time.monotonic() + task.timeout_s
        while time.monotonic() < deadline:
            try:
                node = self._held(name)
                if not (node and "FAIL" in node.flags):
                    return
                if not node.state.rebooting:
                    self._slurm.hold([name], "DRAIN", task.reason)
                    return
            except (TryLater, Refused) as error:
                logger.warning("cannot follow the reboot of %s: %s", name, error)
            if stop.wait(_POLL_S):
                return
