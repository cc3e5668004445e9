"""What one GPU's own readings say of its fitness. A check and a reset's proof both ask."""

from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

from rackwatch.collectors.formats.kernel_messages import CALLS_FOR_RESET
from rackwatch.collectors.upkeep.survey import Seen

Verdict = Literal["passed", "failed", "not_run", "skipped"]

INVENTORY, RECOVERY, PENDING_REMAP, FABRIC = "inventory", "recovery", "pending_remap", "fabric"

_FABRIC_COMPLETED = 3
_LEAST_LINKED = 3  # More than one bridged pair.
_NO_PERMISSION = "Insufficient Permissions"  # NVML's words, which say nothing of the GPU.
# Each with its metric, what is wrong if that is set, and what is right if not.
_FLAGS = {
    PENDING_REMAP: ("row_remap_pending", "a bad memory row awaits a reset", "none is pending"),
    "failed_remap": ("row_remap_failed", "a bad memory row could not be remapped", "none failed"),
    "sram": ("sram_threshold_exceeded", "its SRAM errors call for a new card", "under the limit"),
}


class Item(NamedTuple):
    """One thing that was looked at. `skipped` proves nothing, but is not needed for a pass."""

    name: str
    device: str | None
    verdict: Verdict
    detail: str

    @property
    def cause(self) -> str:
        return f"{self.device}: {self.detail}" if self.device else self.detail


def judge(seen: Seen) -> Iterator[Item]:
    yield Item(INVENTORY, seen.name, *_presence(seen))
    if not seen.values:
        return
    yield Item(RECOVERY, seen.name, *_recovery(seen))
    for name, (metric, wrong, right) in _FLAGS.items():
        if metric not in seen.values:
            yield Item(name, seen.name, "skipped", "it does not report this")
        elif seen.values[metric]:
            yield Item(name, seen.name, "failed", wrong)
        else:
            yield Item(name, seen.name, "passed", right)
    yield Item(FABRIC, seen.name, *_fabric(seen))


def judge_links(gpus: Sequence[Seen]) -> Iterator[Item]:
    """Cards may be bridged in pairs or not at all, so links are owed only if most have them."""
    counts = {s.name: (s.values.get("nvlink_links_up"), s.values.get("nvlink_links")) for s in gpus}
    whole = sum(bool(up) and up == fitted for up, fitted in counts.values())
    for seen in gpus if whole >= max(_LEAST_LINKED, len(gpus) / 2) else ():
        up, fitted = counts[seen.name]
        if up is not None and fitted and not seen.values.get("mig_enabled"):
            detail = f"it has {up:g} of {fitted:g} NVLinks up"
            yield Item("nvlink", seen.name, "failed" if up < fitted else "passed", detail)


def _presence(seen: Seen) -> tuple[Verdict, str]:
    if not seen.troubles:
        return "passed", "it answers"
    place = f" at {seen.gpu.pci}" if seen.gpu.pci else ""
    cause = "; ".join(seen.troubles.values())
    if all(_NO_PERMISSION in text for text in seen.troubles.values()):
        return "not_run", f"this user may not open it{place}"
    if "gpu.reset_required" in seen.troubles:
        return "failed", f"it needs a reset ({cause})"
    return "failed", f"it does not answer{place} ({cause})"


def _recovery(seen: Seen) -> tuple[Verdict, str]:
    if (action := seen.values.get("recovery_action")) is None:
        return "skipped", "it does not report this"
    if not action:
        return "passed", "the driver asks for no recovery action"
    if action in CALLS_FOR_RESET:
        return "failed", f"the driver asks for a reset or a reboot (recovery action {action:g})"
    # A healthy Blackwell asks to drain peer-to-peer traffic, and IMEX is software.
    return "not_run", f"the driver asks for recovery action {action:g}, which may pass by itself"


def _fabric(seen: Seen) -> tuple[Verdict, str]:
    if (state := seen.values.get("fabric_state")) is None:
        return "skipped", "it reports no NVLink fabric"
    if state < _FABRIC_COMPLETED:
        return "not_run", "it has not joined its NVLink fabric yet; see the fabric manager"
    if (status := seen.values.get("fabric_status")) != 0:
        return "failed", f"it failed to join its NVLink fabric (state {state}, status {status})"
    return "passed", "it has joined its NVLink fabric"
