"""Slurm, through its own commands. A drain lets running jobs finish."""

import logging
import re
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Literal

from rackwatch.control.adapters.protocols import NodeState, Order, Refused, TryLater
from rackwatch.control.adapters.schedulers import slurm_commands
from rackwatch.control.adapters.schedulers.orders import free_to_take, having, plain_names
from rackwatch.control.adapters.schedulers.slurm_jobs import parse_jobs
from rackwatch.control.adapters.schedulers.slurm_nodes import SlurmNode, parse_nodes, sign_reason
from rackwatch.core.records import Allocation
from rackwatch.core.settings.scheduler import SlurmSettings

logger = logging.getLogger(__name__)

LIST_JOBS_TIMEOUT_S = 45  # At least. A long queue is slow to list, and nothing waits for it.

_SIGNAL_FLAGS = {"steps": [], "batch": ["--batch"], "all": ["--full"]}
# An array's task goes by `7_2`, since `7` is the whole array. The parts of `7+1` go together.
_LISTED_JOB = re.compile(r"^(\d+(?:_\d+)?)(?:\+\d+)? +(\d+) +(\d+) *$", re.M)


def _states(nodes: Mapping[str, SlurmNode]) -> dict[str, NodeState]:
    return {name: node.state for name, node in nodes.items()}


def _is_left_down(node: SlurmNode) -> bool:
    """As Slurm leaves a node that has booted late, or without being asked to."""
    is_ours = node.is_signed or node.state.standing == "ours"
    return is_ours and "DOWN" in node.flags and not node.state.rebooting


class Slurm:
    """The scheduler adapter for a Slurm cluster.

    It lifts only a drain whose reason it signed, and signals jobs only once their node is drained.
    """

    def __init__(self, settings: SlurmSettings) -> None:
        self.settings = settings
        self.run = partial(slurm_commands.run, settings)
        self._ours: set[str] = set()  # As last read: a node's state does not tell what it was.
        self._with_gres: set[str] = set()
        self.list_jobs_s = settings.list_jobs_s

    def nodes(self) -> Mapping[str, NodeState]:
        if states := _states(self._parse(self.run("scontrol", "--all", "show", "node"))):
            self._with_gres = {name for name, state in states.items() if state.has_gpus}
            return states
        raise TryLater("scontrol listed no nodes; check PrivateData, and the user's rights")

    def jobs(self) -> Mapping[str, Sequence[Allocation]]:
        command = "scontrol", "--all", "--details", "show", "job"
        return parse_jobs(self.run(*command, least_s=LIST_JOBS_TIMEOUT_S), self._with_gres)

    def drain(self, order: Order) -> Mapping[str, NodeState]:
        names = plain_names(order)
        states = _states(self.read(names))
        if fresh := free_to_take(order, states):
            self.hold(fresh, "DRAIN", order.reason)
            # The drain comes first, or a job that requeues on the signal could start here again.
            self._signal(having("in_service", states))
            states = _states(self.read(names))
        if order.ends_jobs and (busy := [n for n in having("ours", states) if states[n].busy]):
            self._end_jobs(busy)
        return states

    def release(self, order: Order) -> None:
        nodes = self.read(plain_names(order))
        down = [name for name, node in nodes.items() if order.rebooted and _is_left_down(node)]
        ours = [name for name in having("ours", _states(nodes)) if name not in down]
        # UNDRAIN leaves a FAIL, which a restart in the middle of a reboot may have left on it.
        self.hold([name for name in ours if "FAIL" in nodes[name].flags], "DRAIN", order.reason)
        self._update(ours, "State=UNDRAIN")  # RESUME would also clear DOWN, and a reboot.
        self._update(down, "State=RESUME")

    def hold(self, names: Sequence[str], flag: Literal["DRAIN", "FAIL"], reason: str) -> None:
        """Either flag keeps jobs off, and Slurm swaps one for the other in a single step."""
        self._update(names, f"State={flag}", f"Reason={sign_reason(reason)}")

    def read(self, names: Sequence[str]) -> dict[str, SlurmNode]:
        """Only a node's exact name counts: Slurm would also take a host's, or a node set's."""
        if not names:
            return {}
        listing = self.run("scontrol", "--all", "show", "node", ",".join(names))
        nodes = self._parse(listing)
        if len(nodes) + len(slurm_commands.NOT_FOUND.findall(listing)) < len(names):
            raise TryLater("scontrol left some nodes out of its answer")
        return {name: nodes[name] for name in names if name in nodes}

    def _parse(self, listing: str) -> dict[str, SlurmNode]:
        nodes = parse_nodes(listing, self._ours)
        ours = having("ours", _states(nodes))
        self._ours -= nodes.keys() - ours
        self._ours.update(ours)
        return nodes

    def _update(self, names: Sequence[str], *changes: str) -> None:
        if names:
            self.run("scontrol", "update", f"NodeName={','.join(names)}", *changes)

    def _signal(self, names: Sequence[str]) -> None:
        if not (names and (signal := self.settings.signal)):
            return
        nodes, flags = ",".join(names), _SIGNAL_FLAGS[self.settings.signal_to]
        try:
            self.run("scancel", f"--signal={signal}", *flags, "--state=RUNNING", "-w", nodes)
        except (TryLater, Refused) as error:  # The drain stands, and no job is signalled twice.
            logger.warning("%s drained, but jobs may have missed the signal: %s", nodes, error)

    def _end_jobs(self, names: Sequence[str]) -> None:
        """As when a node fails: a batch job that allows it is requeued, and the rest cancelled."""
        which = f"--nodelist={','.join(names)}", "--states=CONFIGURING,RUNNING,STOPPED,SUSPENDED"
        columns = "--Format=JobArrayID:64,BatchFlag:8,Requeue:8"
        listed = _LISTED_JOB.findall(self.run("squeue", "--all", "--noheader", *which, columns))
        requeues = {job: "0" not in (is_batch, allows) for job, is_batch, allows in listed}
        if again := [job for job, can in requeues.items() if can]:
            # Without `Incomplete`, a job that has just finished would be run a second time.
            self.run("scontrol", "requeue", "Incomplete", ",".join(again))
        if others := [job for job, can in requeues.items() if not can]:
            self.run("scancel", *others)
