"""Nodes' labels, from `kubectl get nodes -o json`."""

import json
import re
from collections.abc import Mapping, Sequence
from typing import Any

from pydantic import BaseModel, ValidationError

from rackwatch.cli.topology.found import Node, Warn, by_host_name
from rackwatch.core.errors import InputError
from rackwatch.core.settings.base import unknown

COMMANDS = (("kubectl", "get", "nodes", "-o", "json"),)

# For each fact, the labels that may give it. The first that a node has counts.
LABELS: dict[str, tuple[str, ...]] = {
    "rack": ("topology.kubernetes.io/rack", "topology.rook.io/rack", "rack"),
    "cdu": ("cdu",),
    "domain": ("nvidia.com/gpu.clique", "network.topology.nvidia.com/accelerator"),
    "switch": ("network.topology.nvidia.com/leaf", "network.topology.nvidia.com/block"),
    "profile": (),
    "state": (),
}
_MODEL_LABEL = "nvidia.com/gpu.product"
_RAIL = "rail:"
_ACCELERATOR = re.compile(r"gpu|npu|ascend|nvidia\.com/mig", re.IGNORECASE)
_WHOLE_ACCELERATOR = re.compile(r".+/(?:gpu|npu|Ascend\w+)")


class _Metadata(BaseModel):
    name: str
    labels: dict[str, str] | None = None


class _Status(BaseModel):
    addresses: list[dict[str, str]] | None = None
    capacity: dict[str, Any] | None = None


class _Node(BaseModel):
    metadata: _Metadata
    status: _Status = _Status()

    @property
    def host(self) -> str:
        said = (
            a.get("address") for a in self.status.addresses or () if a.get("type") == "Hostname"
        )
        labelled = (self.metadata.labels or {}).get("kubernetes.io/hostname")
        return next(said, None) or labelled or self.metadata.name

    @property
    def gpus(self) -> int:
        capacity = self.status.capacity or {}
        counts = (str(n) for name, n in capacity.items() if _WHOLE_ACCELERATOR.fullmatch(name))
        return sum(int(count) for count in counts if count.isdecimal())

    @property
    def has_accelerators(self) -> bool:
        """Its labels say so even while its device plugin is down."""
        labels = self.metadata.labels or {}
        return (
            any(map(_ACCELERATOR.search, self.status.capacity or ()))
            or labels.get("nvidia.com/gpu.present") == "true"
            or "nvidia.com/gpu.clique" in labels
        )


def recognises(text: str) -> bool:
    return text.lstrip().startswith("{")


def label_keys(pairs: Sequence[str]) -> dict[str, tuple[str, ...]]:
    """The default labels, less those that `--label FACT=KEY` replaces."""
    keys = dict(LABELS)
    for pair in pairs:
        fact, _, key = pair.partition("=")
        if not key:
            raise InputError(f"--label {pair}: write FACT=KEY, such as rack=example.com/rack")
        if fact not in LABELS and not (fact.startswith(_RAIL) and fact != _RAIL):
            raise InputError(f"--label {pair}: {unknown('fact', fact, [*LABELS, 'rail:ADAPTER'])}")
        keys[fact] = (key,)
    return keys


def _nodes(name: str, text: str) -> list[_Node]:
    try:
        document = json.loads(text)
    except json.JSONDecodeError as error:
        raise InputError(f"{name}: line {error.lineno}: {error.msg}") from None
    items = document.get("items", [document]) if isinstance(document, dict) else None
    cure = "give the output of `kubectl get nodes -o json`"
    try:
        if not isinstance(items, list) or any(each.get("kind", "Node") != "Node" for each in items):
            raise InputError(f"{name}: these are not nodes; {cure}")
        return [_Node.model_validate(each) for each in items]
    except (ValidationError, AttributeError):
        raise InputError(f"{name}: an item is not a node; {cure}") from None


def read(
    files: Sequence[tuple[str, str]], keys: Mapping[str, Sequence[str]], short: bool, warn: Warn
) -> list[Node]:
    listed = list({each.metadata.name: each for file in files for each in _nodes(*file)}.values())
    pairs = []
    used = set()
    for each in [each for each in listed if each.has_accelerators] or listed:
        labels = each.metadata.labels or {}
        node = Node(each.metadata.name, gpus=each.gpus, model=labels.get(_MODEL_LABEL, ""))
        node.addresses = {address.get("address", "") for address in each.status.addresses or ()}
        for fact, names in keys.items():
            if value := next(filter(None, map(labels.get, names)), ""):
                used.add(fact)
                if fact.startswith(_RAIL):
                    node.rails[fact.removeprefix(_RAIL)] = value
                else:
                    setattr(node, fact, value)
        node.likely_rack = node.domain or node.switch
        pairs.append((node, each.host))
    for fact, names in keys.items():
        if fact not in used and names != LABELS.get(fact):
            warn(f"no node has the label {names[0]}")
    return by_host_name(pairs, short, warn)
