"""Labelled series, as Prometheus has them, and the device that a series' labels name."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

from rackwatch.core.aliases import Aliases, Role, aliases, normalised
from rackwatch.core.arrays import Floats, Ints
from rackwatch.core.devices import gpu_name, pci_address
from rackwatch.core.records import Gpu

UNNAMED = "value"  # What a series is called when its query has dropped `__name__`.

_GPU_ROLES = {"gpu", "uuid", "pci", "serial", "model", "driver"}
_ACCELERATOR_WORD = re.compile(r"(?<![a-z])(?:gpu|npu|nvidia|dcgm)", re.IGNORECASE)
_INDEX = re.compile(r"(?:gpu|nvidia|card)?[-_ ]?([0-9]{1,4})", re.IGNORECASE)
_ADDRESS = re.compile(r"(?:\w+://)?\[?(.+?)\]?(?::[0-9]+)?(?:/.*)?")


class Series(NamedTuple):
    """A metric's name and labels, as Prometheus has them."""

    name: str
    labels: dict[str, str]


class Samples(NamedTuple):
    """A batch of timed values from any of one parser's series."""

    series: Ints  # For each sample, a place in its parser's list of series.
    time_ms: Ints
    values: Floats


@dataclass(frozen=True, slots=True)
class Identity:
    """Where a series comes from. Whatever its labels do not say is empty."""

    node: str
    address: str  # The scraped host, which stands in where no label names the node.
    rack: str
    cdu: str
    gpu: Gpu | None
    driver: str
    other_labels: dict[str, str]  # Those that tell this device's series of one name apart.

    def device(self, default_node: str) -> str:
        """The GPU, if its index or PCI address is known, or else its node."""
        node = self.node or self.address or default_node
        if self.gpu and self.gpu.index is not None:
            return gpu_name(node, self.gpu.index)
        return f"{node}/{self.gpu.pci}" if self.gpu and self.gpu.pci else node


def owner_name(text: str) -> str:
    """Text from a label, made fit to stand before the slash in a device's name."""
    return re.sub(r"[/\x00-\x1f]", "_", text.strip())[:200]


@lru_cache(maxsize=1024)  # A fleet has few labels, and a million series that carry them.
def _read_label(label: str, table: Aliases) -> tuple[str, bool, tuple[Role, int] | None]:
    """Prometheus moves a target's own label to `exported_` where it has one of that name."""
    plain = normalised(label).removeprefix("exported_")
    return plain, plain == normalised(label), table.label(plain)


def identify(name: str, labels: Mapping[str, str], table: Aliases | None = None) -> Identity:
    """Reads a device's names from one series' labels."""
    table = table or aliases()
    # `id`, `uuid` and `serial` also label disks and containers.
    about_gpu = any(alias.kind == "gpu" for alias in table.metrics(name)) or bool(
        _ACCELERATOR_WORD.search(" ".join((name, *labels)))
    )
    found: list[tuple[int, bool, Role, str, str]] = []
    others: dict[str, str] = {}
    for label, value in labels.items():
        plain, is_unmoved, known = _read_label(label, table)
        if not value or plain in table.ignored_labels:
            continue
        if known and (about_gpu or known[0] not in _GPU_ROLES):
            found.append((known[1], is_unmoved, known[0], plain, value))
        else:
            others[label] = value
    said: dict[str, str] = {}
    for _, _, role, plain, value in sorted(found):
        # Without the host's network, dcgm-exporter gives its pod's name as the host name.
        is_address = plain == "instance" or (role == "node" and "dcgm-exporter" in value)
        said.setdefault("address" if is_address else role, value)
    gpu = _gpu(said)
    if gpu:
        others.pop("device", None)
    address = _ADDRESS.fullmatch(said.get("address", ""))
    return Identity(
        owner_name(said.get("node", "")),
        owner_name(address[1]) if address else "",
        owner_name(said.get("rack", "")),
        owner_name(said.get("cdu", "")),
        gpu,
        said.get("driver", ""),
        others,
    )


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
    )
    return gpu if index or gpu.pci or gpu.uuid or gpu.serial else None
