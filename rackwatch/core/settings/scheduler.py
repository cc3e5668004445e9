"""The schedulers that drains go to."""

from typing import Annotated, Literal

from pydantic import Field

from rackwatch.core.settings.base import Section, SitePath
from rackwatch.core.settings.node_access import NodeAccess
from rackwatch.core.settings.outbound import SignedWebhook, typed

# It becomes part of a job's id, and so of a URL.
SchedulerName = Annotated[str, Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9_.-]*$", max_length=63)]
OwnAccess = Annotated[
    NodeAccess | None, Field(description="Replaces `actions.run_on_node` for its nodes")
]
ListJobsS = Annotated[
    float | None, Field(gt=0, le=3600, description="Time between listings of jobs; null for none")
]


class SlurmSettings(Section):
    """The settings for draining nodes through Slurm's commands, and for signalling their jobs."""

    type: Literal["slurm"]
    bin_dir: SitePath | None = Field(None, description="Where scontrol is, if not on the PATH")
    conf_file: SitePath | None = Field(None, description="slurm.conf, if Slurm would not find it")
    signal: Literal["USR1", "USR2", "URG", "HUP", "INT", "TERM"] | None = Field(
        None, description="Sent to a drained node's jobs, so that they can checkpoint"
    )
    signal_to: Literal["steps", "batch", "all"] = Field(
        "steps", description="Who gets it: what srun started, the batch script, or both"
    )
    timeout_s: float = Field(10, ge=0.05, le=60, description="How long one command may take")
    list_jobs_s: ListJobsS = 60
    run_on_node: OwnAccess = None


class KubernetesSettings(Section):
    """The settings for cordoning nodes in a Kubernetes cluster, and for evicting their pods."""

    type: Literal["kubernetes"]
    kubeconfig: SitePath | None = Field(None, description="By default, the pod's service account")
    context: str | None = Field(None, description="The kubeconfig's current one by default")
    evict: bool = Field(False, description="After a cordon, evict pods as their budgets allow")
    gpu_resources: tuple[str, ...] = Field(
        (
            "nvidia.com/gpu*",
            "nvidia.com/mig-*",
            "amd.com/gpu",
            "amd.com/*_nps*",
            "huawei.com/Ascend*",
            "huawei.com/npu*",
        ),
        description="Patterns for the resources that mark a GPU node, and a pod that uses a GPU",
    )
    hold_taints: tuple[str, ...] = Field(
        (
            "karpenter.sh/disrupt*",
            "ToBeDeletedByClusterAutoscaler",
            "node.kubernetes.io/out-of-service",
        ),
        description="Patterns for the keys of taints by which someone else holds a node",
    )
    timeout_s: float = Field(10, ge=0.05, le=60, description="How long one request may take")
    list_jobs_s: ListJobsS = 60
    run_on_node: OwnAccess = None


class WebhookSchedulerSettings(SignedWebhook):
    """The settings of a site's own receiver of drains and releases."""

    reads_state: bool = Field(False, description="The receiver answers `state` requests")
    run_on_node: OwnAccess = None


SchedulerSettings = Annotated[
    SlurmSettings | KubernetesSettings | WebhookSchedulerSettings,
    Field(discriminator="type"),
    typed("slurm", "kubernetes", "webhook"),
]
