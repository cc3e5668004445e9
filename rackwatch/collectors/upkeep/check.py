"""The check of a node: a look at its GPUs, a load, and a second look."""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rackwatch.collectors.boot import this_boot
from rackwatch.collectors.gpu_slots import GpuSlots
from rackwatch.collectors.handover import Lease
from rackwatch.collectors.setup import Setup
from rackwatch.collectors.state import as_owner
from rackwatch.collectors.upkeep.diag import DIAG, load
from rackwatch.collectors.upkeep.health import (
    INVENTORY,
    PENDING_REMAP,
    Item,
    Verdict,
    judge,
    judge_links,
)
from rackwatch.collectors.upkeep.outcome import EXIT_FAILED, Outcome, one_line, some
from rackwatch.collectors.upkeep.survey import Seen, Survey, survey
from rackwatch.core.errors import InputError
from rackwatch.core.repairs import EXIT_NOT_RUN
from rackwatch.core.times import now_ms, to_iso
from rackwatch.core.topology import Topology


@dataclass(frozen=True)
class Checked:
    """All that a check has found."""

    node: str
    level: int | None  # Of the load. None for a quick check, which has none.
    started_ms: int
    ended_ms: int
    items: list[Item]
    gpus: list[Seen]

    @property
    def verdict(self) -> Verdict:
        return _verdict(self.items)

    @property
    def outcome(self) -> Outcome:
        if (verdict := self.verdict) == "passed":
            gpus = f"{len(self.gpus)} GPU{'s' * (len(self.gpus) != 1)}"
            how = (
                f"dcgmi diag at level {self.level}" if self.level else "a quick look, with no load"
            )
            return Outcome(0, f"{self.node} passed its check: {gpus} passed {how}")
        first, *rest = (item for item in self.items if item.verdict == verdict)
        others = {item.device: None for item in rest if item.device not in (None, first.device)}
        also = f" (also on {some(map(str, others), 3)})" if others else ""
        if verdict == "failed":
            return Outcome(EXIT_FAILED, f"{self.node} failed its check{_on(first, also)}")
        return Outcome(EXIT_NOT_RUN, f"The check of {self.node} did not run{_on(first, also)}")

    def to_dict(self) -> dict[str, Any]:
        return {
            "version": 1,
            "node": self.node,
            "verdict": self.verdict,
            "summary": self.outcome.sentence,
            "started_at": to_iso(self.started_ms),
            "ended_at": to_iso(self.ended_ms),
            "items": [item._asdict() | {"detail": one_line(item.detail)} for item in self.items],
            "gpus": [
                {"device": seen.name}
                | {name: getattr(seen.gpu, name) or None for name in ("uuid", "serial", "model")}
                for seen in self.gpus
            ],
        }


def _on(item: Item, also: str) -> str:
    return f" on {item.device}{also}: {item.detail}" if item.device else f": {item.detail}"


def _verdict(items: list[Item]) -> Verdict:
    verdicts = {item.verdict for item in items}
    return "failed" if "failed" in verdicts else "not_run" if "not_run" in verdicts else "passed"


def check(
    setup: Setup, directory: Path, level: int | None, *, allows_pending_remap: bool = False
) -> Checked:
    started_ms, count = now_ms(), _gpus_in_profile(setup)
    slots = GpuSlots(directory, read_only=True)

    def look() -> tuple[list[Seen], list[Item]]:
        found = survey(setup, slots)
        items = [
            item._replace(verdict="skipped")
            if allows_pending_remap and (item.name, item.verdict) == (PENDING_REMAP, "failed")
            else item
            for item in _judge_node(setup, found, count - _lent(setup, slots))
        ]
        # A job can run on fewer links, so they stop none in a quick check.
        return found.gpus, [*items, *(judge_links(found.gpus) if level else ())]

    lease = Lease(directory if os.access(directory, os.F_OK) else None)
    with as_owner(directory):
        is_free = lease.renew()
    if not is_free:
        item = Item(INVENTORY, None, "not_run", "a GPU reset is under way")
        return Checked(setup.node, level, started_ms, now_ms(), [item], [])
    try:
        gpus, items = look()
        if level and (obstacle := _obstacle(items, gpus)):
            items.append(obstacle)
        elif level:
            items += load(setup, gpus, level)
            items += [
                Item(f"after_load.{name}", device, verdict, f"after the load, {detail}")
                for name, device, verdict, detail in look()[1]
            ]
    finally:
        lease.give_up()
    return Checked(setup.node, level, started_ms, now_ms(), items, gpus)


def _obstacle(items: list[Item], gpus: list[Seen]) -> Item | None:
    """Why the node must not be loaded."""
    if _verdict(items) != "passed":
        return Item(DIAG, None, "skipped", "no load was run, as the first look did not pass")
    for seen in gpus:
        if pids := seen.values.get("pids"):
            detail = f"it is in use (process {some(map(str, pids))}), so no load was run"
            return Item(DIAG, seen.name, "not_run", detail)
    return None


def _lent(setup: Setup, slots: GpuSlots) -> int:
    return sum(setup.is_lent(gpu.pci) for gpu in slots.gpus)


def _gpus_in_profile(setup: Setup) -> int:
    """Zero if the site file does not say."""
    topology, settings = Topology(setup.site), dict[str, Any]()
    for layer in topology.rule_layers(topology.place(topology.listing.name_of(setup.node), "gpu")):
        settings |= layer.get("node.inventory", {})
    count = settings.get("gpus") or 0
    if not str(count).isdecimal():
        raise InputError(f"rules.node.inventory.gpus: give a whole number, not {count!r}")
    return int(count)


def _judge_node(setup: Setup, found: Survey, count: int) -> Iterator[Item]:
    if found.driver != "working":
        yield Item(INVENTORY, None, *_no_driver(setup, found, max(count, len(found.gpus))))
        return
    for seen in found.gpus:
        yield from judge(seen)
    if (present := len(found.gpus)) < count:
        yield Item(
            INVENTORY, None, "failed", f"it has {present} of the {count} GPUs in its profile"
        )


def _no_driver(setup: Setup, found: Survey, expected: int) -> tuple[Verdict, str]:
    if found.driver == "forbidden":
        return "not_run", f"this user may not open the NVIDIA driver ({found.cause})"
    if found.driver == "broken":
        return "failed", f"the NVIDIA driver does not work ({found.cause})"
    if not expected:
        return "not_run", f"no NVIDIA GPU was found, and none is expected ({found.cause})"
    # As long as the agent allows, since a driver may be built and loaded well after the boot.
    if now_ms() - this_boot(setup).time_ms < 1000 * setup.site.agent.nvml.lost_after_s:
        return "not_run", f"the NVIDIA driver has not loaded since the boot yet ({found.cause})"
    return (
        "failed",
        f"no driver reaches the GPUs, of which {expected} should answer ({found.cause})",
    )
