"""Labelled series, as Prometheus has them, and the device that a series' labels name."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from rackwatch.core.aliases import Aliases, Role, aliases, normalised
from rackwatch.core.arrays import Bools, Floats, Ints
from rackwatch.core.devices import gpu_name, pci_address
from rackwatch.core.records import MAX_NAME_LENGTH, Gpu

UNNAMED = "value"  # What a series is called when its query has dropped `__name__`.

# An exporter's own vital signs, which move even when it has lost its GPUs.
EXPORTER_VITALS = ("go_", "process_", "promhttp_", "python_")

_GPU_ROLES = {"gpu", "uuid", "pci", "serial", "model", "driver", "firmware"}
_ACCELERATOR_WORD = re.compile(r"(?<![a-z])(?:gpu|npu|nvidia|dcgm)", re.IGNORECASE)
_INDEX = re.compile(r"(?:gpu|nvidia|card)?[-_ ]?([0-9]{1,4})", re.IGNORECASE)
_ADDRESS = re.compile(r"(?:\w+://)?\[?(.+?)\]?(?::[0-9]+)?(?:/.*)?")
_IP_ADDRESS = re.compile(r"[0-9.]+|.*:.*")
_CONTAINER_ID = re.compile(r"[0-9a-f]{12}")
_UNFIT = re.compile(r"[/\x00-\x1f]")
_NO_VALUE = re.compile(r"\[?(?:N/A|Not Supported|Unknown Error)\]?", re.IGNORECASE)
_JOB_LABELS = ("hpc_job", "job_id")
_WHOSE = re.compile(r"[a-z]+:\S")
_JOB_ID = re.compile(r"[0-9][0-9_+.]*|[a-z]+:\S+")
_NO_JOB = re.compile(r"|0(?:\.0+)?|-1(?:\.0+)?|n/?a|none|null|idle", re.IGNORECASE)
_OWN_POD_LABELS = ("pod", "kubernetes_pod_name", "k8s_pod_name")
# Prometheus renames an exporter's `pod` where it adds its own, and old exporters say `pod_name`.
_POD_LABELS = (
    ("exported_namespace", "exported_pod"),
    ("pod_namespace", "pod_name"),
    ("namespace", "pod"),
)


class Series(NamedTuple):
    """A metric's name and labels, as Prometheus has them."""

    name: str
    labels: dict[str, str]


class Samples(NamedTuple):
    """A batch of timed values from any of one parser's series."""

    series: Ints  # For each sample, a place in its parser's list of series.
    time_ms: Ints
    values: Floats

    def take(self, rows: Ints | Bools) -> "Samples":
        return Samples(self.series[rows], self.time_ms[rows], self.values[rows])


def joined(parts: Sequence[Samples]) -> Samples:
    return Samples._make(map(np.concatenate, zip(*parts, strict=True)))


@dataclass(frozen=True, slots=True)
class Identity:
    """Where a series comes from. Whatever its labels do not say is empty."""

    node: str
    address: str  # The scraped host, which stands in where no label names the node.
    address_passes: bool  # It is a pod's or a container's, and goes when that is replaced.
    cluster: str
    rack: str
    cdu: str
    gpu: Gpu | None
    driver: str
    other_labels: dict[str, str]  # Those that tell this device's series of one name apart.

    @property
    def uuid(self) -> str:
        return self.gpu.uuid if self.gpu else ""

    def device(self, default_node: str) -> str:
        """The GPU, if its index or PCI address is known, or else its node."""
        node = self.node or self.address or default_node
        if self.gpu and self.gpu.index is not None:
            return gpu_name(node, self.gpu.index)
        return f"{node}/{self.gpu.pci}" if self.gpu and self.gpu.pci else node


def owner_name(text: str) -> str:
    """Text from a label, made fit to stand before the slash in a device's name."""
    return text and _UNFIT.sub("_", text.strip())[:200]


def is_later_partition(labels: Mapping[str, str]) -> bool:
    """Whether the series is of one of an AMD card's partitions other than the first."""
    return labels.get("gpu_partition_id", "0") not in ("0", "NA", "")


@lru_cache(maxsize=4096)  # Each of a GPU's series carries the label.
def jobs_named(text: str) -> tuple[str, ...]:
    """The jobs in a `job_id` label or cell. One that does not say whose it is, is Slurm's."""
    parts = re.split(r"[\s,;|]+", text := text.strip())
    ids = parts if all(map(_JOB_ID.fullmatch, parts)) else [text]
    # A column with blanks is one of floats to pandas, and Slurm has no job 0.
    ids = [re.sub(r"^([0-9]+)\.0+$", r"\1", each) for each in ids if not _NO_JOB.fullmatch(each)]
    jobs = (each if _WHOSE.match(each) else f"slurm:{each}" for each in ids)
    return tuple(sorted({job[:MAX_NAME_LENGTH] for job in jobs if job.isprintable()}))


def jobs_of(labels: Mapping[str, str]) -> tuple[str, ...]:
    """The Slurm jobs or the pod that a series' labels name, if any."""
    for label in _JOB_LABELS:
        if (text := labels.get(label)) and (jobs := jobs_named(text)):
            return jobs
    for namespace, pod in _POD_LABELS:
        name = labels.get(pod, "")
        # On a GPU that no pod holds, `pod` is the exporter's own.
        if name and not (pod == "pod" and "-exporter" in name):
            job = f"pod:{labels.get(namespace) or labels.get('namespace', '')}/{name}"
            return (job[:MAX_NAME_LENGTH],) if job.isprintable() else ()
    return ()


class _Sort(NamedTuple):
    """All that a series' name has to do with how its labels are read."""

    about_gpu: bool
    relabel: tuple[tuple[str, str], ...]
    of_node_exporter: bool
    of_smi_exporter: bool


@lru_cache(maxsize=4096)
def sort_of(name: str, table: Aliases) -> _Sort:
    """`identify` reads the same labels alike for all names of one sort."""
    is_gpu_s = any(alias.kind == "gpu" for alias in table.metrics(name))
    return _Sort(
        is_gpu_s or bool(_ACCELERATOR_WORD.search(name)),
        tuple(table.relabel.get(name, {}).items()),
        name.startswith("node_"),
        name.startswith("nvidia_smi_"),
    )


def identify(name: str, labels: Mapping[str, str], table: Aliases | None = None) -> Identity:
    """Reads a device's names from one series' labels."""
    table = table or aliases()
    return _identify(sort_of(name, table), tuple(labels), tuple(labels.values()), table)


class _Label(NamedTuple):
    """How a label of some name is read."""

    role: tuple[int, bool, Role, str] | None  # What it names, with the best claim sorting first.
    is_ignored: bool
    may_be_numa: bool


@lru_cache(maxsize=1024)  # A fleet has few lists of labels, and a million series that carry them.
def _read_labels(sort: _Sort, labels: tuple[str, ...], table: Aliases) -> list[_Label]:
    # `id`, `uuid` and `serial` also label disks and containers.
    about_gpu = sort.about_gpu or bool(_ACCELERATOR_WORD.search(" ".join(labels)))
    found, relabel = [], dict(sort.relabel)
    for label in (normalised(relabel.get(each, each)) for each in labels):
        # Prometheus moves a target's own label to `exported_` where it has one of that name.
        plain = label.removeprefix("exported_")
        known, role = table.label(plain), None
        if known and (about_gpu or known[0] not in _GPU_ROLES):
            role = known[1], plain == label, known[0], plain
        may_be_numa = plain == "node" and sort.of_node_exporter
        found.append(_Label(role, plain in table.ignored_labels, may_be_numa))
    return found


@lru_cache(maxsize=8192)  # A GPU's many series have the same labels.
def _identify(
    sort: _Sort, names: tuple[str, ...], values: tuple[str, ...], table: Aliases
) -> Identity:
    labels = dict(zip(names, values, strict=True))
    found: list[tuple[int, bool, Role, str, str]] = []
    others: dict[str, str] = {}
    for label, value, how in zip(names, values, _read_labels(sort, names, table), strict=True):
        # node_exporter's `node` may be its number for a NUMA node.
        if value and how.role and not (how.may_be_numa and len(value) < 3 and value.isdecimal()):
            found.append((*how.role, value))
        elif value and not how.is_ignored:
            others[label] = value
    pods = [labels[label] for label in _OWN_POD_LABELS if labels.get(label)]
    said: dict[str, str] = {}
    for _, _, role, plain, value in sorted(found):
        if not _NO_VALUE.fullmatch(value):
            said.setdefault(_kind_of_host(plain, value, pods) if role == "node" else role, value)
    if sort.of_smi_exporter and said.get("uuid", "GPU-")[:4].upper() != "GPU-":
        said["uuid"] = f"GPU-{said['uuid']}"  # nvidia_gpu_exporter takes that off.
    if "gpu" in said and is_later_partition(labels):
        said.pop("uuid", None)
    gpu = _gpu(said)
    if gpu:
        others.pop("device", None)
    kind = next((kind for kind in ("pod", "instance", "container") if kind in said), "instance")
    match = _ADDRESS.fullmatch(said.get(kind, ""))
    address = owner_name(match[1]) if match else ""
    return Identity(
        owner_name(said.get("node", "")),
        address,
        kind != "instance" or bool(pods and (address in pods or _IP_ADDRESS.fullmatch(address))),
        owner_name(said.get("cluster", "")),
        owner_name(said.get("rack", "")),
        owner_name(said.get("cdu", "")),
        gpu,
        said.get("driver", ""),
        others,
    )


def _kind_of_host(label: str, value: str, pods: list[str]) -> str:
    """Without the host's network, an exporter gives its pod's or container's name as the host's."""
    if label == "instance":
        return "instance"
    if "dcgm-exporter" in value or value in pods:
        return "pod"
    return "container" if label == "hostname" and _CONTAINER_ID.fullmatch(value) else "node"


def _gpu(said: Mapping[str, str]) -> Gpu | None:
    named = said.get("gpu", "")
    index = _INDEX.fullmatch(named)
    uuid = said.get("uuid", named if named.startswith("GPU-") and not index else "")
    gpu = Gpu(
        int(index[1]) if index else None,
        pci_address(said.get("pci", named)) or "",
        # A partition's or an abridged UUID would look like a new card in the slot.
        "" if uuid.startswith("MIG-") or "..." in uuid else uuid,
        said.get("serial", ""),
        said.get("model", ""),
        said.get("firmware", ""),
    )
    return gpu if index or gpu.pci or gpu.uuid or gpu.serial else None
