"""Lists a scheduler's nodes, by the same settings and login that the service will use."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from rackwatch.cli.topology import kubernetes, slurm
from rackwatch.cli.topology.found import Node, Warn
from rackwatch.control.adapters.protocols import Refused, TryLater
from rackwatch.control.adapters.schedulers import slurm_commands
from rackwatch.core.errors import InputError
from rackwatch.core.settings.base import parse
from rackwatch.core.settings.scheduler import KubernetesSettings, SlurmSettings

_PATIENT = {"timeout_s": 60}


class Cluster(NamedTuple):
    """One scheduler: its entry for the site file, and its nodes."""

    settings: dict[str, Any]
    nodes: list[Node]

    @property
    def name(self) -> str:
        return str(self.settings["type"])

    @property
    def title(self) -> str:
        return self.name.capitalize()


def ask_slurm(conf_file: Path | None, warn: Warn) -> Cluster:
    entry = {"type": "slurm"}
    if conf_file:
        entry["conf_file"] = _existing("--slurm-conf", conf_file)
    settings = parse(SlurmSettings, entry | _PATIENT)
    list_topology, list_nodes = slurm.COMMANDS
    try:
        texts = [("scontrol", slurm_commands.run(settings, *list_nodes))]
    except Refused as error:
        raise InputError(str(error)) from None
    try:
        texts.append(("scontrol", slurm_commands.run(settings, *list_topology)))
    except (Refused, TryLater) as error:
        warn(f"Slurm gave no topology: {error}")
    return _cluster(entry, slurm.read(texts, True, warn), warn)


def ask_kubernetes(
    kubeconfig: Path, context: str | None, labels: Sequence[str], warn: Warn
) -> Cluster:
    from lightkube import KubeConfig
    from lightkube.resources import core_v1

    from rackwatch.control.adapters.schedulers.kubernetes import Kubernetes

    keys = kubernetes.label_keys(labels)
    entry = {"type": "kubernetes", "kubeconfig": _existing("--kubeconfig", kubeconfig)}
    settings = parse(KubernetesSettings, entry | _PATIENT | {"context": context})
    try:
        with Kubernetes(settings).asking() as client:
            items = [node.to_dict() for node in client.list(core_v1.Node, chunk_size=500)]
    except Refused as error:
        raise InputError(str(error)) from None
    # Named outright, or `kubectl config use-context` would send drains to another cluster.
    entry["context"] = context or KubeConfig.from_file(kubeconfig).current_context or ""
    text = json.dumps({"items": items})
    return _cluster(entry, kubernetes.read([("Kubernetes", text)], keys, True, warn), warn)


def _existing(flag: str, path: Path) -> str:
    if not path.is_file():
        raise InputError(f"{flag} {path}: there is no such file")
    return str(path.absolute())


def _cluster(entry: dict[str, Any], nodes: list[Node], warn: Warn) -> Cluster:
    cluster = Cluster(entry, nodes)
    if not nodes:
        warn(f"{cluster.title} lists no nodes")
    return cluster
