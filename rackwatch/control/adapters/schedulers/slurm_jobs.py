"""Reads `scontrol --details show job`: the one listing that has every job's GPU indexes."""

import logging
import re
from collections import defaultdict
from collections.abc import Container, Iterator

from rackwatch.core.errors import InputError
from rackwatch.core.hostlist import expand
from rackwatch.core.jobs import EVERY_GPU, SOME_GPUS
from rackwatch.core.records import Allocation, JobState

logger = logging.getLogger(__name__)

# A job in any other state has no nodes yet, or is leaving them and has yet to say how it ended.
_STATES: dict[str, JobState] = {
    **dict.fromkeys(("RUNNING", "RESIZING", "SIGNALING", "SUSPENDED", "STOPPED"), "running"),
    "COMPLETED": "completed",
    "FAILED": "failed",
    "NODE_FAIL": "node_failed",
    "BOOT_FAIL": "node_failed",
    "OUT_OF_MEMORY": "out_of_memory",
    "TIMEOUT": "timed_out",
    "DEADLINE": "timed_out",
    "PREEMPTED": "preempted",
    "CANCELLED": "cancelled",
}
_PAUSED = ("SUSPENDED", "STOPPED")
_FIELD = re.compile(r"(?<!\S)(\w+)=(\S*)")
_TIME = re.compile(r"[0-9]{1,10}")  # Seconds since the epoch.
# From the first of these on, a record has paths and comments, which may hold anything.
_FREE_TEXT = re.compile(r"\n   (?:Command|WorkDir|Comment|AdminComment|SubmitLine)=")
_SHARE = re.compile(r"^ {4,}Nodes=(\S+) CPU_IDs=\S* Mem=\S* GRES(?:_IDX)?=(\S*)", re.M)
_GPUS = re.compile(r"(?:^|,)(?:gres[:/])?gpu\b([^(,]*)(?:\((?:IDX:([0-9][0-9,-]*))?[^)]*\))?")
_SLICE = re.compile(r"[0-9]g\.[0-9]+gb")  # Slurm numbers MIG slices, and not their GPUs.


def parse_jobs(listing: str, with_gres: Container[str]) -> dict[str, list[Allocation]]:
    """By node. On the nodes `with_gres`, a job has only the GPUs that it was given."""
    found = defaultdict(list)
    for record in re.split(r"\n\n+(?=JobId=[0-9])", listing.strip()):
        try:
            for node, allocation in _allocations(_FREE_TEXT.split(record, 1)[0], with_gres):
                found[node].append(allocation)
        except InputError as error:  # A comment of several lines may look like a record.
            logger.warning("passed over %r in the listing of jobs: %s", record[:40], error)
    return dict(found)


def _allocations(record: str, with_gres: Container[str]) -> Iterator[tuple[str, Allocation]]:
    # Between these two lies the job's name, which is its user's to choose.
    ids, rest = record.partition(" JobName=")[0], record.rpartition("\n   UserId=")[2]
    said = dict(_FIELD.findall(f"UserId={rest} {ids}"))
    state, start_s = _STATES.get(said.get("JobState", "")), said.get("StartTime", "")
    hosts, end_s = said.get("NodeList", ""), said.get("EndTime", "")
    if not (state and _TIME.fullmatch(start_s) and "JobId" in said) or hosts in ("", "(null)"):
        return
    job, *aliases = dict.fromkeys(f"slurm:{name}" for name in _names(said))
    end_s = end_s if _TIME.fullmatch(end_s) else start_s
    end_ms = None if state == "running" else 1000 * int(end_s)
    gres = {node: text for nodes, text in _SHARE.findall(rest) for node in expand(nodes)}
    is_at_work = state == "running" and said["JobState"] not in _PAUSED
    nodes, user = expand(hosts), said["UserId"].partition("(")[0]
    for node in nodes:
        gpus = _gpus(gres.get(node, ""), node in with_gres) if is_at_work else (SOME_GPUS,)
        own = _state_on(node, state, nodes, said.get("FailedNode", ""))
        yield node, Allocation(job, 1000 * int(start_s), gpus, tuple(aliases), user, own, end_ms)


def _names(said: dict[str, str]) -> Iterator[str]:
    """Ours first. A heterogeneous job's parts are one job, and an array's tasks are many."""
    yield said.get("HetJobId", said["JobId"])
    yield said["JobId"]
    if "HetJobId" in said:
        yield f"{said['HetJobId']}+{said.get('HetJobOffset', 0)}"
    if "ArrayJobId" in said:
        yield f"{said['ArrayJobId']}_{said.get('ArrayTaskId', 0)}"
    if said.get("SLUID", "").isalnum():
        yield said["SLUID"]


def _state_on(node: str, state: JobState, nodes: list[str], failed_node: str) -> JobState:
    """Before 23.02, Slurm does not say which of a job's nodes has failed."""
    if state != "node_failed" or nodes == [node] or node == failed_node:
        return state
    return "peer_failed" if failed_node in nodes else "failed"


def _gpus(gres: str, has_gres: bool) -> tuple[int, ...]:
    given = _GPUS.findall(gres)
    if _SLICE.search(gres) or (has_gres and not given):
        return (SOME_GPUS,)
    indexes = {int(index) for _, ranges in given if ranges for index in expand(f"[{ranges}]")}
    return tuple(sorted(indexes)) or (EVERY_GPU,)
