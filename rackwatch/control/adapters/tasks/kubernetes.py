"""The way to a node that is a Kubernetes Job, and the reboot that is tied to the node's boot."""

import logging
import threading
import time
from collections.abc import Iterable, Sequence
from dataclasses import replace

from lightkube import ApiError
from lightkube.resources.batch_v1 import Job
from lightkube.resources.core_v1 import Pod
from lightkube.types import CascadeType

from rackwatch.control.adapters.protocols import Refused, Result, Task, TaskName, TryLater
from rackwatch.control.adapters.schedulers.kubernetes import TASK_LABEL, Kubernetes
from rackwatch.control.adapters.schedulers.kubernetes_jobs import Resource
from rackwatch.control.adapters.schedulers.orders import is_plain
from rackwatch.control.adapters.tasks.kubernetes_job import CONTAINER, JOB_LABEL, job_for, job_name
from rackwatch.control.adapters.tasks.on_node import OnNode
from rackwatch.control.adapters.tasks.programs import MAX_OUTPUT_BYTES, Exit
from rackwatch.core.settings.node_access import JobAccess

logger = logging.getLogger(__name__)

_SHORTEST_POLL_S, _LONGEST_POLL_S = 0.2, 5
_LOG_LINES = 20_000
_NEVER_BEGAN = ("StartError", "ContainerCannotRun")  # Why a container has "terminated".


class JobRunner:
    """The runner of programs on nodes as Jobs. One that has ended is kept, for its log."""

    def __init__(self, cluster: Kubernetes, access: JobAccess) -> None:
        self._cluster, self._access, self._namespace = cluster, access, access.namespace

    def __call__(
        self, name: TaskName, words: Sequence[str], task: Task, stop: threading.Event
    ) -> Exit:
        job = job_name(name, task)
        try:
            if not self._cluster.kubelet(task.scheduler_name).is_ready:
                return Exit("unstarted", stderr=f"{task.scheduler_name} is not ready")
            self._end_forgotten_checks(job, task.scheduler_name)
        except (TryLater, Refused) as error:
            return Exit("unstarted", stderr=str(error))
        try:
            self._create(Job.from_dict(job_for(self._access, name, words, task)))
        except Refused as error:
            return Exit("unstarted", stderr=str(error))
        except TryLater as error:  # The server may have made it all the same.
            logger.warning("cannot tell if %s was made: %s", job, error)
        ended = self._follow(job, task, stop)
        if isinstance(ended.status, str):  # It must not start, or run on, with nobody watching.
            try:
                self._delete(job)
            except (TryLater, Refused) as error:
                stays = f"{ended.stderr}; its Job could not be deleted: {error}".lstrip("; ")
                return Exit("lost" if ended.status == "unstarted" else ended.status, stderr=stays)
        return ended

    def _create(self, job: Resource) -> None:
        with self._cluster.asking() as client:
            try:
                client.create(job)
            except ApiError as error:
                if error.response.status_code == 404:
                    raise Refused(f"Kubernetes has no namespace {self._namespace}") from None
                if error.response.status_code != 409:  # This very task has made it already.
                    raise

    def _delete(self, job: str) -> None:
        with self._cluster.asking() as client:
            try:
                client.delete(Job, job, namespace=self._namespace, cascade=CascadeType.BACKGROUND)
            except ApiError as error:
                if error.response.status_code != 404:
                    raise

    def _end_forgotten_checks(self, own: str, node: str) -> None:
        """A controller that has crashed leaves its check running, and that holds the GPUs."""
        with self._cluster.asking() as client:
            listed = client.list(Job, namespace=self._namespace, labels={TASK_LABEL: "check"})
            jobs: list[Resource] = list(listed)
        for job in jobs:
            is_over = job.status and (job.status.succeeded or job.status.failed)
            if job.spec.template.spec.nodeName == node and job.metadata.name != own and not is_over:
                self._delete(job.metadata.name)

    def _follow(self, job: str, task: Task, stop: threading.Event) -> Exit:
        began_s, has_started, why = time.monotonic(), False, ""
        while True:
            waited_s = time.monotonic() - began_s
            try:
                pod = self._pod_of(job, task)
            except (TryLater, Refused) as error:  # The Job goes on while the server is away.
                is_blind, why = True, str(error)
            else:
                if pod and (ended := self._end_of(pod, has_started)):
                    return ended
                if has_started and not pod:
                    return Exit("lost", stderr="its pod was deleted")
                has_started |= bool(pod and pod.status.phase == "Running")
                is_blind, why = False, _why_waiting(pod)
            patience_s = min(task.timeout_s, self._access.start_timeout_s)
            if not has_started and waited_s > patience_s:
                late = f"its pod did not start within {patience_s:g} s: {why}"
                return Exit("lost" if is_blind else "unstarted", stderr=late)
            if waited_s > task.timeout_s:
                return Exit("lost", stderr=why) if is_blind else Exit("overdue")
            if stop.wait(min(max(waited_s / 10, _SHORTEST_POLL_S), _LONGEST_POLL_S)):
                return Exit("overdue")

    def _pod_of(self, job: str, task: Task) -> Resource | None:
        with self._cluster.asking() as client:
            pods: Iterable[Resource] = client.list(
                Pod, namespace=self._namespace, labels={JOB_LABEL: job}
            )
            return next((pod for pod in pods if pod.spec.nodeName == task.scheduler_name), None)

    def _end_of(self, pod: Resource, has_started: bool) -> Exit | None:
        status = pod.status
        states = (each.state for each in status.containerStatuses or () if each.name == CONTAINER)
        end = next((state.terminated for state in states if state), None)
        if end and end.reason in _NEVER_BEGAN:
            return Exit("unstarted", stderr=f"{end.reason}: {end.message}")
        if status.reason == "DeadlineExceeded" and has_started:
            return Exit("overdue")
        if end:
            return Exit(end.exitCode, self._log(pod, end.message or ""))
        if status.phase == "Failed":  # As when the kubelet does not admit it.
            why = f"{status.reason}: {status.message or 'its pod failed'}"
            return Exit("lost" if has_started else "unstarted", stderr=why)
        return None

    def _log(self, pod: Resource, its_end: str) -> str:
        """The kubelet copies the end of a failed container's log into the pod's status."""
        try:
            with self._cluster.asking() as client:
                lines = client.log(
                    pod.metadata.name,
                    namespace=self._namespace,
                    container=CONTAINER,
                    tail_lines=_LOG_LINES,
                )
                return "".join(lines)[-MAX_OUTPUT_BYTES:]
        except (TryLater, Refused) as error:
            return its_end or f"Its log could not be read: {error}"


def _why_waiting(pod: Resource | None) -> str:
    if not pod:
        return "the Job has made none; see its events, and the namespace's pod security level"
    states = (each.state for each in pod.status.containerStatuses or () if each.state)
    waiting = next((state.waiting for state in states if state.waiting), None)
    return f"{waiting.reason}: {waiting.message or ''}".rstrip(": ") if waiting else "it is pending"


def reboot(cluster: Kubernetes, on_node: OnNode, task: Task, stop: threading.Event) -> Result:
    """A kubelet may run a pod again after a boot, so the command names the boot to end."""
    name = task.scheduler_name
    if not is_plain(name):
        return Result("not_run", f"{name!r} is not one plain name")
    try:
        before = cluster.kubelet(name)
    except (TryLater, Refused) as error:
        return Result("not_run", str(error))
    if not is_plain(before.boot_id):
        return Result("no_way", f"Kubernetes has no boot id for {name}")
    result = on_node.reboot(task, stop, before.boot_id)
    if result.ending in ("done", "unknown"):
        return result
    # A node can go down before its kubelet has said that the pod ever started.
    try:
        return result if cluster.kubelet(name) == before else replace(result, ending="unknown")
    except (TryLater, Refused) as error:
        return Result("unknown", f"{result.detail}; then {error}", result.output)
