"""What else on a node has a say in a GPU's reset: NVLink peers, other trays, and processes."""

import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from rackwatch.collectors.setup import Setup
from rackwatch.collectors.upkeep.survey import Seen

_AMPERE, _HOPPER = 7, 9  # NVML's numbers for them.
_RACK_SCALE = re.compile(r"\bGB[0-9]{3}")
_GPU_FILE = re.compile("/dev/nvidia[0-9]+")
_FABRIC_MANAGER = "nv-fabricmanage"  # As far as the kernel keeps a name.


def spans_nodes(gpus: list[Seen]) -> bool:
    """Whether their NVLink domain reaches other nodes.

    A GB200 that has failed to join names no cluster, and an H100 may name one that is its board.
    """
    return any(
        _RACK_SCALE.search(seen.gpu.model)
        or (
            seen.values.get("in_cluster")
            and (seen.values.get("architecture") != _HOPPER or "GH200" in seen.gpu.model)
        )
        for seen in gpus
    )


def resets_together(setup: Setup, gpus: list[Seen]) -> bool:
    """Whether the platform resets a GPU only with its NVLink peers, taken to be all the others."""
    linked = [seen.values for seen in gpus if seen.values.get("nvlink_links_up")]
    architecture = min((each.get("architecture", _HOPPER) for each in linked), default=_HOPPER)
    if architecture == _AMPERE and _has_nvswitch(setup.sysfs):
        return _FABRIC_MANAGER not in map(_program, setup.proc.glob("[0-9]*"))
    return bool(architecture < _AMPERE)


def _has_nvswitch(sysfs: Path) -> bool:
    for device in sysfs.glob("bus/pci/devices/*"):
        with suppress(OSError):
            vendor, kind = ((device / name).read_text() for name in ("vendor", "class"))
            if vendor.startswith("0x10de") and kind.startswith("0x0680"):
                return True
    return False


def holders(proc: Path) -> list[int]:
    """The processes that have any GPU open."""
    pids = []
    for process in proc.glob("[0-9]*"):
        with suppress(OSError):  # It has ended, or is not ours to see.
            if any(map(_is_gpu_file, (process / "fd").iterdir())):
                pids.append(int(process.name))
    return sorted(pids)


def _is_gpu_file(descriptor: Path) -> bool:
    try:
        return bool(_GPU_FILE.fullmatch(str(descriptor.readlink())))
    except FileNotFoundError:
        return False


def described(proc: Path, pids: Iterable[int]) -> list[str]:
    return [f"{_program(proc / str(pid))} (pid {pid})" for pid in pids]


def _program(process: Path) -> str:
    try:
        if b"rackwatch.collectors.nvml.worker" in (process / "cmdline").read_bytes():
            return "an agent with another --data-dir or --node"
        return (process / "comm").read_text(errors="replace").strip()
    except OSError:
        return "a process"
