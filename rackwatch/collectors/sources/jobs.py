"""The Slurm job or pod on each GPU, from the control groups of the processes that NVML lists."""

import re
from collections.abc import Callable, Mapping
from pathlib import Path

from rackwatch.collectors.setup import PartialError, Setup
from rackwatch.collectors.source import AbsentError
from rackwatch.core.records import MAX_NAME_LENGTH, Inventory, Item

POD_LOGS = Path("/var/log/pods")  # The kubelet makes NAMESPACE_NAME_UID here for each pod.

# From Slurm 26.05 the group is named by the job's SLUID, unless CgroupJobIdPaths is set.
_SLURM = re.compile(
    r"slurm[^/\n]*/(?:uid_[0-9]+/)?(?:job_([0-9]{1,20})|(s[0-9A-Z]{13}))(?:/|$)", re.M
)
_POD = re.compile(r"[/-]pod([0-9a-f]{8}(?:[-_]?[0-9a-f]{4}){3}[-_]?[0-9a-f]{12})\b")
_POD_LOG = re.compile(r"([a-z0-9-]+)_([a-z0-9.-]+)_([0-9a-f-]+)")

Processes = Mapping[int, list[int] | None]


class Jobs:
    """The source for the Slurm job or pod on each GPU, from its processes' control groups."""

    def __init__(
        self, setup: Setup, processes: Callable[[], Processes], pod_logs: Path = POD_LOGS
    ) -> None:
        self._setup, self._processes, self._pod_logs = setup, processes, pod_logs
        self._seen: Processes | None = None
        self._jobs: dict[int, tuple[str, ...]] | None = None
        self._trouble = ""

    def read(self, now_ms: int) -> list[Item]:
        processes = self._processes()
        if not processes:
            raise AbsentError("NVML lists the GPUs' processes, and it has not answered")
        if self._jobs is None and all(own is None for own in processes.values()):
            raise AbsentError("the driver does not list the GPUs' processes, as under MIG")
        items: list[Item] = []
        if processes is not self._seen:
            self._seen = processes
            if (jobs := self._look_up(processes)) != self._jobs:
                self._jobs = jobs
                items.append(Inventory(now_ms, self._setup.node, jobs=jobs))
        if self._trouble:
            raise PartialError(self._trouble, items)
        return items

    def close(self) -> None:
        pass

    def _look_up(self, processes: Processes) -> dict[int, tuple[str, ...]]:
        pids = {pid for own in processes.values() for pid in own or ()}
        found = {pid: self._job_of(pid) for pid in pids}
        self._trouble = ""
        if pids and all(name is None for name in found.values()):
            self._trouble = (
                f"the GPUs' processes are not in {self._setup.proc}; give a container the host's "
                "PID namespace, or join the group that may see a /proc mounted with hidepid"
            )
        jobs = {
            index: tuple(sorted({name for pid in own or () if (name := found[pid])}))
            for index, own in processes.items()
        }
        return {index: names for index, names in jobs.items() if names}

    def _job_of(self, pid: int) -> str | None:
        """Empty if the process is in no job, and None if it is gone or hidden from us."""
        try:
            groups = (self._setup.proc / str(pid) / "cgroup").read_text("latin-1")
        except OSError:
            return None
        if job := _SLURM.search(groups):  # First, since Slurm itself may run in a pod.
            return f"slurm:{job[1] or job[2]}"
        pod = _POD.search(groups)
        return f"pod:{self._pod_name(pod[1].replace('_', '-'))}"[:MAX_NAME_LENGTH] if pod else ""

    def _pod_name(self, uid: str) -> str:
        """Its UID, if the directory may not be listed."""
        names = (_POD_LOG.fullmatch(path.name) for path in self._pod_logs.glob(f"*_{uid}"))
        return next((f"{name[1]}/{name[2]}" for name in names if name), uid)
