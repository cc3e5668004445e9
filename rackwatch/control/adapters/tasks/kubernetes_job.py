"""The Job that runs one of Rackwatch's commands on one node, with no more rights than it needs."""

import math
from collections.abc import Sequence
from typing import Any

from rackwatch.control.adapters.protocols import Task, TaskName
from rackwatch.control.adapters.schedulers.kubernetes import TASK_LABEL
from rackwatch.core.settings.node_access import JobAccess

CONTAINER = "rackwatch"
JOB_LABEL = "rackwatch/job"

_SETTINGS_DIR = "/etc/rackwatch"
_STATE_DIR = "/var/lib/rackwatch-agent"  # Where the commands look, wherever the host has it.
_KEPT_S = 86_400  # A finished Job's log is evidence.


def site_file_of(access: JobAccess) -> str | None:
    """As a pod sees it."""
    return f"{_SETTINGS_DIR}/site.yaml" if access.config_map else access.site_file


def job_name(name: TaskName, task: Task) -> str:
    return f"rackwatch-{name}-{task.id[:32]}"


def job_for(access: JobAccess, name: TaskName, words: Sequence[str], task: Task) -> dict[str, Any]:
    labels = {TASK_LABEL: name, JOB_LABEL: job_name(name, task)}
    return {
        "metadata": {"name": job_name(name, task), "namespace": access.namespace, "labels": labels},
        "spec": {
            "backoffLimit": 0,
            "activeDeadlineSeconds": math.ceil(task.timeout_s),
            "ttlSecondsAfterFinished": _KEPT_S,
            "template": {"metadata": {"labels": labels}, "spec": _pod(access, name, words, task)},
        },
    }


def _pod(access: JobAccess, name: TaskName, words: Sequence[str], task: Task) -> dict[str, Any]:
    # NVIDIA's runtime cannot start a container on a node that has lost a GPU.
    needs_driver, is_check = name != "reboot", name == "check"
    rights = {"allowPrivilegeEscalation": False} if is_check else {"privileged": True}
    mounts, volumes = _storage(access)
    container = {
        "name": CONTAINER,
        "image": access.image,
        "command": [word.replace("$", "$$") for word in words],  # The kubelet expands `$(NAME)`.
        # It sees every GPU and asks for none, since the device plugin leaves out one that failed.
        "env": [
            {"name": "NVIDIA_VISIBLE_DEVICES", "value": "all" if needs_driver else "void"},
            {"name": "NVIDIA_DRIVER_CAPABILITIES", "value": "compute,utility"},
        ],
        "securityContext": {"runAsUser": 0, **rights},
        "terminationMessagePolicy": "FallbackToLogsOnError",
        "volumeMounts": mounts,
    }
    return {
        "nodeName": task.scheduler_name,  # It passes no scheduler, and so no cordon.
        "restartPolicy": "Never",
        "tolerations": [{"operator": "Exists"}],
        "automountServiceAccountToken": False,
        "enableServiceLinks": False,
        "hostPID": not is_check,  # To see what holds a GPU, and to reach the host's init.
        "hostNetwork": is_check,  # DCGM's host engine listens on the node's loopback.
        "runtimeClassName": access.runtime_class if needs_driver else None,
        "imagePullSecrets": [{"name": secret} for secret in access.pull_secrets],
        "containers": [container],
        "volumes": volumes,
    }


def _storage(access: JobAccess) -> tuple[list[dict[str, Any]], list[dict[str, Any]]]:
    state = {"path": access.state_dir, "type": "DirectoryOrCreate"}
    mounts: list[dict[str, Any]] = [{"name": "state", "mountPath": _STATE_DIR}]
    volumes: list[dict[str, Any]] = [{"name": "state", "hostPath": state}]
    if access.config_map:
        mounts.append({"name": "site", "mountPath": _SETTINGS_DIR, "readOnly": True})
        volumes.append({"name": "site", "configMap": {"name": access.config_map}})
    elif access.site_file:
        mounts.append({"name": "site", "mountPath": access.site_file, "readOnly": True})
        volumes.append({"name": "site", "hostPath": {"path": access.site_file, "type": "File"}})
    return mounts, volumes
