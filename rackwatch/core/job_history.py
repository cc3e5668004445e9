"""One job's past, put together from what was said of its nodes, and its form in the API."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, replace
from operator import attrgetter
from typing import Any, NamedTuple, get_args

from rackwatch.core.devices import gpu_name
from rackwatch.core.jobs import EVERY_GPU, NodeJobs
from rackwatch.core.records import Allocation, Inventory, JobState
from rackwatch.core.times import to_iso


class Stay(NamedTuple):
    """A stretch of time for which a job was seen on one GPU, or under one of the other keys."""

    node: str
    gpu: int
    start_ms: int
    end_ms: int | None = None


@dataclass(frozen=True, slots=True)
class Stint:
    """A stretch of time for which a job was seen on any part of one node."""

    job: str
    start_ms: int
    end_ms: int | None = None
    state: JobState = "running"

    def to_dict(self) -> dict[str, Any]:
        return {"id": self.job, "state": self.state, **_times(self.start_ms, self.end_ms)}


@dataclass(frozen=True, slots=True)
class Job:
    """Where a job was seen, and each of its runs on each node as the scheduler listed it."""

    id: str
    stays: list[Stay]
    runs: list[tuple[str, Allocation]]

    @property
    def state(self) -> JobState:
        """Of the runs that lasted until the last one began, the state that says most."""
        if any(stay.end_ms is None for stay in self.stays):
            return "running"
        began_ms = max((run.start_ms for _, run in self.runs), default=0)
        last = (
            run.state
            for _, run in self.runs
            if run.end_ms is None or run.end_ms > began_ms or run.start_ms == began_ms
        )
        return min(last, key=get_args(JobState).index, default="ended")

    @property
    def nodes(self) -> list[str]:
        return sorted({*(stay.node for stay in self.stays), *(node for node, _ in self.runs)})

    @property
    def span_ms(self) -> tuple[int, int | None]:
        """Its start, and its end unless it runs."""
        timed = [run for _, run in self.runs] or self.stays  # The scheduler's times are exact.
        end_ms = None if self.state == "running" else max(each.end_ms or 0 for each in timed)
        return min(each.start_ms for each in timed), end_ms

    def to_dict(self, brief: bool = False) -> dict[str, Any]:
        """`brief` leaves out the lists that grow with the number of GPUs."""
        whole = {
            "id": self.id,
            "nodes": self.nodes,
            "user": self.runs[-1][1].user or None if self.runs else None,
            "state": self.state,
            **_times(*self.span_ms),
        }
        return whole if brief else whole | self._parts()

    def _parts(self) -> dict[str, Any]:
        return {
            "gpus": [
                {
                    "node": stay.node,
                    "gpu": gpu_name(stay.node, stay.gpu) if stay.gpu >= 0 else None,
                    "whole_node": stay.gpu == EVERY_GPU,
                    **_times(stay.start_ms, stay.end_ms),
                }
                for stay in self.stays
            ],
            "runs": [
                {"node": node, "state": run.state, **_times(run.start_ms, run.end_ms)}
                for node, run in self.runs
            ],
        }


def _times(start_ms: int, end_ms: int | None) -> dict[str, str | None]:
    return {"started_at": to_iso(start_ms), "ended_at": None if end_ms is None else to_iso(end_ms)}


def job_in(job: str, reports: Iterable[Inventory]) -> Job | None:
    """`reports` are in order of time, and are merged just as the detectors merge them."""
    sources: dict[str, NodeJobs] = defaultdict(NodeJobs)
    since_ms: dict[str, dict[int, int]] = defaultdict(dict)  # By node and GPU, while it is there.
    runs: dict[str, dict[object, Allocation]] = defaultdict(dict)
    stays = []
    for report in reports:
        node, now_ms, before = report.node, report.time_ms, since_ms[report.node]
        gpus = [gpu for gpu, jobs in sources[node].update(report).items() if job in jobs]
        stays += [
            Stay(node, gpu, at_ms, now_ms) for gpu, at_ms in before.items() if gpu not in gpus
        ]
        since_ms[node] = {gpu: before.get(gpu, now_ms) for gpu in gpus}
        if report.allocations is not None:
            # A controller that has just taken over cannot tell of a job that it never saw.
            for key, run in runs[node].items():
                if run.end_ms is None:
                    runs[node][key] = replace(run, state="ended", end_ms=now_ms)
            runs[node] |= {run.run: run for run in report.allocations if run.job == job}
    stays += [Stay(node, *each) for node, own in since_ms.items() for each in own.items()]
    stays.sort(key=attrgetter("node", "gpu", "start_ms"))
    listed = [(node, run) for node, own in runs.items() for run in own.values()]
    listed.sort(key=lambda each: (each[1].start_ms, each[0]))
    return Job(job, stays, listed) if stays or listed else None


def stints_in(reports: Iterable[Inventory]) -> list[Stint]:
    """From one node's reports, in order of time."""
    source, since_ms, stints = NodeJobs(), dict[str, int](), list[Stint]()
    ends: dict[str, list[Allocation]] = defaultdict(list)
    for report in reports:
        jobs = {job for each in source.update(report).values() for job in each}
        gone = sorted(since_ms.keys() - jobs)
        stints += [Stint(job, since_ms[job], report.time_ms, "ended") for job in gone]
        since_ms = {job: since_ms.get(job, report.time_ms) for job in sorted(jobs)}
        for run in report.allocations or ():
            if run.end_ms is not None:
                ends[run.job].append(run)

    def with_its_end(stint: Stint) -> Stint:
        """The scheduler may tell how a run ended after the node has told that it did."""
        later = [run for run in ends[stint.job] if (run.end_ms or 0) >= stint.start_ms]
        return replace(stint, state=later[0].state) if later else stint

    return [*map(with_its_end, stints), *(Stint(*each) for each in since_ms.items())]
