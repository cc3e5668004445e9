"""From the scheduler's listings of jobs, to inventory for the nodes where something has changed."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from rackwatch.control.adapters.protocols import NodeState
from rackwatch.core.records import MAX_NAME_LENGTH, Allocation, Inventory
from rackwatch.core.settings.site import Site

REPEAT_MS = 3_600_000  # All is said again this often, for a detector that has lost its state.

_MAX_ENDED = 1000  # In one record, whose size has a limit.
_Runs = dict[tuple[str, int, tuple[str, ...]], Allocation]  # By `Allocation.run`.


class JobNews:
    """The memory of what has been told of each node's jobs. It serves one thread at a time."""

    def __init__(self) -> None:
        self._told: dict[str, _Runs] = {}
        self._repeated_ms: int | None = None

    def tell(
        self,
        now_ms: int,
        listed: Mapping[str, Sequence[Allocation]],
        nodes: Mapping[str, NodeState],
        send: Callable[[list[Inventory]], None],
    ) -> None:
        """All by the scheduler's names. What `send` fails to take is told the next time."""
        repeats = self._repeated_ms is None or not 0 <= now_ms - self._repeated_ms < REPEAT_MS
        node_counts = Counter(job for own in listed.values() for job in {a.job for a in own})
        watched = {name for name, node in nodes.items() if node.has_gpus} or nodes.keys()
        told, news = {}, []
        for name in sorted(watched | self._told.keys()):
            before = self._told.get(name, {})
            is_down = name in nodes and nodes[name].standing == "down"
            runs = _unlisted(before, now_ms, is_down) | {
                each.run: _with_what_is_known(each, before.get(each.run), node_counts[each.job])
                for each in listed.get(name, ())
            }
            if repeats or any(each != before.get(run) for run, each in runs.items()):
                running = [each for each in runs.values() if each.end_ms is None]
                ended = [e for run, e in runs.items() if e.end_ms and e != before.get(run)]
                latest = sorted(ended, key=lambda each: each.end_ms or 0)[-_MAX_ENDED:]
                news.append(Inventory(now_ms, name, allocations=(*running, *latest)))
            if runs:
                told[name] = runs
        if news:
            send(news)
        self._told = told
        self._repeated_ms = now_ms if repeats else self._repeated_ms


def told_apart(
    listed: Mapping[str, Sequence[Allocation]], scheduler: str, site: Site
) -> Mapping[str, Sequence[Allocation]]:
    """Two Slurms can both have a job 4711, so there an id has its scheduler's name in it.

    A node knows only the plain id, which so becomes an alias.
    """
    others = {name: each.type for name, each in site.all_schedulers.items()}
    if others.pop(scheduler, None) not in others.values():
        return listed

    def rename(run: Allocation) -> Allocation:
        job = run.job.replace(":", f":{scheduler}/", 1)[:MAX_NAME_LENGTH]
        return replace(run, job=job, aliases=(run.job, *run.aliases))

    return {node: list(map(rename, runs)) for node, runs in listed.items()}


def _unlisted(before: _Runs, now_ms: int, is_down: bool) -> _Runs:
    """What would be left if nothing were listed. A job that is requeued or deleted just goes.

    One that has ended is kept a while, since the scheduler may yet say how.
    """
    return {
        run: replace(each, state="node_failed" if is_down else "ended", end_ms=now_ms)
        if each.end_ms is None
        else each
        for run, each in before.items()
        if each.end_ms is None or 0 <= now_ms - each.end_ms < REPEAT_MS
    }


def _with_what_is_known(listed: Allocation, known: Allocation | None, nodes: int) -> Allocation:
    """A listing withholds the GPUs of a job that has ended, and may have lost some of its pods."""
    if known is None:
        return replace(listed, node_count=nodes)
    if listed.end_ms is None:
        return replace(listed, node_count=max(nodes, known.node_count))
    return replace(listed, gpus=known.gpus, node_count=known.node_count)
