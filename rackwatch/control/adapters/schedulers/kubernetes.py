"""Kubernetes: a cordon, then optional evictions.

A cordon has no owner, so ours comes with an annotation. That alone would outlive `kubectl uncordon`
and make the next person's cordon look like ours, so the server's record of who last set
`spec.unschedulable` must name us too.
"""

import logging
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from fnmatch import fnmatchcase
from typing import NamedTuple, TypeVar

import httpx2
from lightkube import ApiError, Client, ConfigError
from lightkube.models.meta_v1 import DeleteOptions, ObjectMeta, Preconditions
from lightkube.resources.core_v1 import Node, Pod
from lightkube.types import PatchType
from lightkube.utils.quantity import parse_quantity

from rackwatch.control.adapters.protocols import NodeState, Order, Refused, Standing, TryLater
from rackwatch.control.adapters.schedulers.kubernetes_jobs import Resource, allocations
from rackwatch.control.adapters.schedulers.kubernetes_login import MANAGER, log_in
from rackwatch.control.adapters.schedulers.orders import free_to_take, plain_names
from rackwatch.core.records import Allocation
from rackwatch.core.settings.scheduler import KubernetesSettings
from rackwatch.core.times import now_ms, to_ms

logger = logging.getLogger(__name__)

REASON = "rackwatch/reason"
ORDER = "rackwatch/order"
BOOT = "rackwatch/boot"
TASK_LABEL = "rackwatch/task"  # On the Jobs, and their pods, that check or repair a node.
GPU_LABEL = "nvidia.com/gpu.present"  # With dynamic resource allocation, capacity has no GPUs.
ATTEMPTS = 4
PARALLEL_REQUESTS = 8
RENEW_EARLY_MS = 10_000  # Credentials must outlast the call that uses them.

T = TypeVar("T")


class Fields(NamedTuple):
    """All that Rackwatch sets on a node. The server removes whatever else it had set."""

    spec: dict[str, bool]
    annotations: dict[str, str]


class Kubelet(NamedTuple):
    """What a node last said of itself."""

    boot_id: str
    is_ready: bool


def _cordoned_by(node: Resource) -> list[str]:
    entries = node.metadata.managedFields or ()
    return [e.manager for e in entries if "f:unschedulable" in (e.fieldsV1 or {}).get("f:spec", {})]


def _note(resource: Resource, key: str) -> str | None:
    notes: dict[str, str] = resource.metadata.annotations or {}
    return notes.get(key)


def _boot_id(node: Resource) -> str:
    return str(node.status.nodeInfo.bootID) if node.status.nodeInfo else ""


def _readiness(node: Resource) -> Resource | None:
    """Its Ready condition, if that is true."""
    conditions = node.status.conditions or ()
    return next((c for c in conditions if c.type == "Ready" and c.status == "True"), None)


def _matches(name: str, patterns: Iterable[str]) -> bool:
    return any(fnmatchcase(name, pattern) for pattern in patterns)


def _is_movable(pod: Resource) -> bool:
    """It still runs, and does not belong to the node as a DaemonSet's or a static pod does."""
    owners = pod.metadata.ownerReferences or ()
    return not (
        pod.status.phase in ("Succeeded", "Failed")
        or any(owner.controller and owner.kind == "DaemonSet" for owner in owners)
        or _note(pod, "kubernetes.io/config.mirror") is not None
    )


def _has_begun(pod: Resource) -> bool:
    return bool(pod.spec.nodeName and (pod.status.startTime or pod.status.phase != "Pending"))


def _each(work: Callable[[str], T], names: list[str]) -> dict[str, T]:
    with ThreadPoolExecutor(PARALLEL_REQUESTS) as pool:
        return dict(zip(names, pool.map(work, names), strict=True))


class Kubernetes:
    """The scheduler adapter for a Kubernetes cluster.

    It changes a node only if that is still as it was read, and lifts only its own cordon.
    """

    def __init__(self, settings: KubernetesSettings, task_namespace: str | None = None) -> None:
        self._settings, self._task_namespace = settings, task_namespace
        self._client: Client  # Set by `asking`, since building an adapter does no I/O.
        self._expires_ms = 0  # Of the client's credentials.
        self._boots: dict[str, tuple[str, int | None]] = {}  # Each node's boot id, and its time.
        self._gpu_counts: dict[str, int] = {}  # By node.
        self.list_jobs_s = settings.list_jobs_s

    def nodes(self) -> Mapping[str, NodeState]:
        with self.asking():
            listed: Iterable[Resource] = self._client.list(Node, chunk_size=500)
            states, gpu_counts = {}, {}
            for node in listed:
                states[node.metadata.name] = self._state(node)
                gpu_counts[node.metadata.name] = self._count_gpus(node.status.capacity)
            self._gpu_counts = gpu_counts
            for departed in self._boots.keys() - states.keys():
                self._boots.pop(departed, None)
            ours = [name for name, state in states.items() if state.standing == "ours"]
            for name, pods in _each(self._pods, ours).items():
                states[name] = self._occupied(states[name], pods)
            return states

    def jobs(self) -> Mapping[str, Sequence[Allocation]]:
        def asked(pod: Resource) -> int:
            wishes = (each.resources for each in pod.spec.containers if each.resources)
            return sum(self._count_gpus(each.limits) for each in wishes)

        with self.asking():
            listed: Iterable[Resource] = self._client.list(Pod, namespace="*", chunk_size=500)
            begun = (pod for pod in listed if _has_begun(pod) and not self._is_task(pod))
            pods = (pod for pod in begun if self._use_gpus([pod]))
            return allocations(((pod, asked(pod)) for pod in pods), self._gpu_counts)

    def drain(self, order: Order) -> Mapping[str, NodeState]:
        deadline = time.monotonic() + self._settings.timeout_s
        with self.asking():
            states = _each(lambda name: self._cordon(name, order), plain_names(order))
            found = {name: state for name, state in states.items() if state}
            # Every node is cordoned by now, so no evicted pod lands on another of the same rack.
            evicts = self._settings.evict or order.ends_jobs
            return _each(lambda name: self._empty(name, found[name], evicts, deadline), list(found))

    def release(self, order: Order) -> None:
        def lift(node: Resource) -> Fields | None:
            return Fields({}, {}) if self._state(node).standing == "ours" else None

        with self.asking():
            _each(lambda name: self._apply(name, lift), plain_names(order))

    def kubelet(self, name: str) -> Kubelet:
        with self.asking():
            node: Resource = self._client.get(Node, name)
            return Kubelet(_boot_id(node), bool(_readiness(node)))

    def _cordon(self, name: str, order: Order) -> NodeState | None:
        def cordon(node: Resource) -> Fields | None:
            # If this very order has been here before, someone has since lifted its cordon.
            if not free_to_take(order, {name: self._state(node)}) or _note(node, ORDER) == order.id:
                return None
            notes = {REASON: order.reason[:1000], ORDER: order.id, BOOT: _boot_id(node)}
            return Fields({"unschedulable": True}, notes)

        node = self._apply(name, cordon)
        return None if node is None else self._state(node)

    def _apply(self, name: str, wanted: Callable[[Resource], Fields | None]) -> Resource | None:
        """Sets the fields that are wanted, if any, on a node that is as it was read. Returns it.

        Unlike other patches, an apply is recorded in `managedFields` even where that was empty.
        """
        for _ in range(ATTEMPTS):
            try:
                node: Resource = self._client.get(Node, name)
                if (fields := wanted(node)) is None:
                    return node
                spec, notes = fields
                # Without the UID, an apply would bring back a node that was just deleted.
                seen = {"uid": node.metadata.uid, "resourceVersion": node.metadata.resourceVersion}
                metadata = {"name": name, "annotations": notes, **seen}
                patch = {"apiVersion": "v1", "kind": "Node", "metadata": metadata, "spec": spec}
                return self._client.patch(Node, name, patch, patch_type=PatchType.APPLY, force=True)
            except ApiError as error:
                if error.response.status_code == 404:
                    return None
                if error.response.status_code != 409:
                    raise
        raise TryLater(f"Kubernetes: the node {name} keeps changing")

    def _empty(self, name: str, state: NodeState, evicts: bool, deadline: float) -> NodeState:
        """One round of evictions."""
        if state.standing != "ours":
            return state
        pods = self._pods(name)
        due = [pod for pod in pods if evicts and not pod.metadata.deletionTimestamp]
        left = [pod for pod in due if time.monotonic() > deadline or not self._evict(pod)]
        return replace(self._occupied(state, pods), unfinished=bool(left))

    def _occupied(self, state: NodeState, pods: list[Resource]) -> NodeState:
        has_other_work = not all(self._use_gpus([pod]) for pod in pods)
        return replace(state, busy=self._use_gpus(pods), has_other_work=has_other_work)

    def _evict(self, pod: Resource) -> bool:
        name, namespace = pod.metadata.name, pod.metadata.namespace
        eviction = Pod.Eviction(
            metadata=ObjectMeta(name=name, namespace=namespace),
            # A StatefulSet may already have made another pod of this name, on a healthy node.
            deleteOptions=DeleteOptions(preconditions=Preconditions(uid=pod.metadata.uid)),
        )
        try:
            self._client.create(eviction, name=name, namespace=namespace)
        except ApiError as error:  # The cordon stands, and other pods can still go.
            if (status := error.response.status_code) not in (404, 409, 429):
                logger.warning("cannot evict %s/%s: %s", namespace, name, error)
            return status == 404
        return True

    def _pods(self, name: str) -> list[Resource]:
        pods = self._client.list(Pod, namespace="*", fields={"spec.nodeName": name})
        return [pod for pod in pods if _is_movable(pod) and not self._is_task(pod)]

    def _is_task(self, pod: Resource) -> bool:
        """Anybody can copy the label, so the namespace must be ours too."""
        about = pod.metadata
        return about.namespace == self._task_namespace and TASK_LABEL in (about.labels or {})

    def _use_gpus(self, pods: list[Resource]) -> bool:
        return any(
            pod.spec.resourceClaims or (each.resources and self._has_gpus(each.resources.limits))
            for pod in pods
            for each in (*pod.spec.containers, *(pod.spec.initContainers or ()))
        )

    def _has_gpus(self, resources: Iterable[str] | None) -> bool:
        """By name and not by count, which is 0 on a node that has lost its GPUs."""
        return any(_matches(name, self._settings.gpu_resources) for name in resources or ())

    def _count_gpus(self, resources: Mapping[str, str] | None) -> int:
        amounts = (resources or {}).items()
        return sum(int(parse_quantity(n) or 0) for name, n in amounts if self._has_gpus([name]))

    def _state(self, node: Resource) -> NodeState:
        labels = node.metadata.labels or {}
        has_gpus = self._has_gpus(node.status.capacity) or labels.get(GPU_LABEL) == "true"
        return NodeState(*self._standing(node), has_gpus=has_gpus, boot_ms=self._boot_ms(node))

    def _standing(self, node: Resource) -> tuple[Standing, str]:
        if node.spec.unschedulable:
            reason, managers = _note(node, REASON), _cordoned_by(node)
            if reason is not None and managers == [MANAGER]:
                return "ours", reason
            others = ", ".join(manager for manager in managers if manager != MANAGER)
            return "theirs", f"cordoned by {others or 'someone'}"
        for taint in node.spec.taints or ():
            keeps_pods_off = taint.effect != "PreferNoSchedule"
            if keeps_pods_off and _matches(taint.key, self._settings.hold_taints):
                return "theirs", f"tainted with {taint.key}"
        return ("in_service", "") if _readiness(node) else ("down", "not ready")

    def _boot_ms(self, node: Resource) -> int | None:
        """When its boot id was seen to change, or else when it became ready.

        A node has no time of boot, and a quick reboot may never show as not ready. Our cordon notes
        the boot id, so that a reboot is also seen if it came while Rackwatch was stopped.
        """
        name, boot_id, ready = node.metadata.name, _boot_id(node), _readiness(node)
        ready_ms = to_ms(ready.lastTransitionTime) if ready and ready.lastTransitionTime else None
        if not boot_id:
            return ready_ms
        known_id, known_ms = self._boots.get(name) or (_note(node, BOOT) or boot_id, None)
        boot_ms = (known_ms or ready_ms) if boot_id == known_id else now_ms()
        self._boots[name] = boot_id, boot_ms
        return boot_ms

    @contextmanager
    def asking(self) -> Iterator[Client]:
        """A client that is logged in. Its failures become `TryLater` or `Refused`."""
        if now_ms() > self._expires_ms - RENEW_EARLY_MS:
            self._client, self._expires_ms = log_in(self._settings)
        try:
            yield self._client
        except ApiError as error:
            status = error.response.status_code
            problem = f"Kubernetes answered {status}: {error}"
            if status in (400, 403, 422):
                raise Refused(problem) from None
            if status == 401:  # A token may have been replaced, so read the kubeconfig again.
                self._expires_ms = 0
            raise TryLater(problem) from None
        except (httpx2.LocalProtocolError, ConfigError) as error:  # These could quote a token.
            raise TryLater(f"Kubernetes: unusable credentials ({type(error).__name__})") from None
        except httpx2.HTTPError as error:
            raise TryLater(f"cannot reach Kubernetes: {type(error).__name__}: {error}") from None
