"""Pods as jobs: the group that each belongs to, whether that has the whole node, and its end."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

from rackwatch.core.jobs import EVERY_GPU, SOME_GPUS
from rackwatch.core.records import MAX_NAME_LENGTH, Allocation, JobState
from rackwatch.core.times import to_ms

Resource = Any  # lightkube declares every field optional, even those that a server always sets.

# The first that fits, since a JobSet's pods belong to Jobs too.
_GROUPS = (
    ("jobset", ("jobset.sigs.k8s.io/jobset-name",)),
    ("lws", ("leaderworkerset.sigs.k8s.io/name", "leaderworkerset.sigs.k8s.io/group-index")),
    ("pytorchjob", ("training.kubeflow.org/job-name",)),
    ("job", ("batch.kubernetes.io/job-name",)),
    ("job", ("job-name",)),
)
# By the reason that a failed pod, its disruption or one of its containers gives.
_ENDS: dict[str, JobState] = {
    "UnexpectedAdmissionError": "node_failed",
    "DeadlineExceeded": "timed_out",
    "OOMKilled": "out_of_memory",
    **dict.fromkeys(("Evicted", "Preempting", "Terminated", "NodeShutdown"), "preempted"),
}


def allocations(
    pods: Iterable[tuple[Resource, int]], capacity: Mapping[str, int]
) -> dict[str, list[Allocation]]:
    """By node, from pods and how many GPUs each asks for.

    The API server does not know which GPUs a pod has, so only a job that has them all is placed.
    """
    found: dict[str, list[Allocation]] = defaultdict(list)
    held: Counter[tuple[str, str]] = Counter()
    for pod, gpus in pods:
        found[pod.spec.nodeName].append(each := _allocation(pod))
        held[pod.spec.nodeName, each.job] += gpus if each.state == "running" else 0
    whole = {(node, job) for (node, job), gpus in held.items() if 0 < capacity.get(node, 0) <= gpus}
    return {
        node: [replace(a, gpus=(EVERY_GPU,)) if (node, a.job) in whole else a for a in own]
        for node, own in found.items()
    }


def _allocation(pod: Resource) -> Allocation:
    about, status = pod.metadata, pod.status
    # An agent that may not list the pods' log folders names a pod by its UID.
    names = _group(pod), f"pod:{about.namespace}/{about.name}", f"pod:{about.uid}"
    job, *aliases = dict.fromkeys(name[:MAX_NAME_LENGTH] for name in names if name)
    start_ms = to_ms(status.startTime or about.creationTimestamp)
    running = Allocation(job, start_ms, (SOME_GPUS,), tuple(aliases), about.namespace)
    if status.phase not in ("Succeeded", "Failed"):
        return running
    containers = (*(status.initContainerStatuses or ()), *(status.containerStatuses or ()))
    exits = [each.state.terminated for each in containers if each.state and each.state.terminated]
    times = [each.finishedAt for each in exits if each.finishedAt] or [
        each.lastTransitionTime for each in status.conditions or () if each.lastTransitionTime
    ]
    return replace(running, state=_end(pod, exits), end_ms=max([start_ms, *map(to_ms, times)]))


def _group(pod: Resource) -> str:
    labels = pod.metadata.labels or {}
    for kind, keys in _GROUPS:
        if all(map(labels.get, keys)):
            return "/".join([f"{kind}:{pod.metadata.namespace}", *(labels[key] for key in keys)])
    return ""


def _end(pod: Resource, exits: list[Resource]) -> JobState:
    if pod.status.phase == "Succeeded":
        return "completed"
    for reason in (pod.status.reason, *(each.reason for each in exits)):
        if reason in _ENDS:
            return _ENDS[reason]
    conditions = pod.status.conditions or ()
    if any(each.type == "DisruptionTarget" and each.status == "True" for each in conditions):
        return "preempted"
    return "cancelled" if pod.metadata.deletionTimestamp else "failed"
