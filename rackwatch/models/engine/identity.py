"""Joins the names that one GPU has in different sources, and notices a new card."""

from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field

from rackwatch.core.devices import gpu_name, owner_of
from rackwatch.core.jobs import Jobs, NodeJobs, gpu_index
from rackwatch.core.records import Gpu, Inventory
from rackwatch.core.times import LATEST_MS

_RECENT_MS = 30_000


@dataclass(slots=True)
class Identities:
    """What inventory has said: each GPU's names and card, and each node's rack, jobs and driver."""

    names: dict[str, str] = field(default_factory=dict)  # `n1/0000:19:00` to `n1/gpu0`.
    cards: dict[str, Gpu] = field(default_factory=dict)  # By device.
    racks: dict[str, str] = field(default_factory=dict)  # As nodes have reported them.
    # For each node, its jobs by GPU index since each of the times that they changed, with the
    # sources merged and pods joined to their groups. Two keys are no index: `EVERY_GPU` (-1) has
    # jobs that hold the whole node, and `SOME_GPUS` (-2) those whose GPUs, if any, are unknown, so
    # that no GPU may be taken for one of their ranks.
    jobs: dict[str, list[tuple[int, Jobs]]] = field(default_factory=dict)
    spellings: dict[str, str] = field(default_factory=dict)  # The name for each; see `Names`.
    drivers: dict[str, str] = field(default_factory=dict)  # By node.
    firmware: dict[str, str] = field(default_factory=dict)  # By device.
    job_sources: dict[str, NodeJobs] = field(default_factory=dict)  # By node.
    card_seen_ms: dict[str, int] = field(default_factory=dict)  # The last time, by device.

    def cards_of(self, node: str) -> list[Gpu]:
        return [card for device, card in self.cards.items() if device.startswith(f"{node}/")]

    def jobs_on(self, device: str, nodes: Iterable[str], at_ms: int) -> tuple[str, ...]:
        """The jobs on a GPU, or for any other device those on all of `nodes`.

        A fault may kill its job before it is judged, so one that has just ended counts too.
        """
        index = gpu_index(device)
        names: set[str] = set()
        for node in nodes:
            for since_ms, jobs in reversed(self.jobs.get(node, [])):
                if since_ms <= at_ms:
                    names.update(*(jobs[gpu] for gpu in jobs if gpu < 0 or index in (None, gpu)))
                if since_ms < at_ms - _RECENT_MS:
                    break
        return tuple(sorted(names))

    def forget_jobs(self, judged_ms: int) -> None:
        """What stood when a node last told stays, since a backlog may go on from there."""
        for node, history in self.jobs.items():
            while len(history) > 1 and history[1][0] < judged_ms - 2 * _RECENT_MS:
                told_ms = self.job_sources.get(node, NodeJobs()).told_ms.values()
                if history[1][0] > max(told_ms, default=LATEST_MS):
                    break
                del history[0]

    def forget_nodes(self, nodes: Collection[str]) -> None:
        of_nodes = self.racks, self.jobs, self.job_sources, self.drivers
        for known in (self.names, self.cards, self.firmware, self.card_seen_ms, *of_nodes):
            for name in [name for name in known if owner_of(name) in nodes]:
                del known[name]
        for spelling in [each for each, name in self.spellings.items() if name in nodes]:
            del self.spellings[spelling]

    def usual_name(self, device: str) -> str:
        return self.names.get(device, device)

    def introduce(self, inventory: Inventory) -> None:
        """Learns names alone. A replay does this first, so that early events get them too."""
        if inventory.rack:
            self.racks[inventory.node] = inventory.rack
        for gpu in inventory.gpus:
            if gpu.index is not None:
                for other in filter(None, (gpu.pci, gpu.uuid)):
                    self.names[f"{inventory.node}/{other}"] = gpu_name(inventory.node, gpu.index)

    def has_new_version(self, inventory: Inventory) -> bool:
        if inventory.driver and inventory.driver != self.drivers.get(inventory.node):
            return True
        return not self._firmware_in(inventory).items() <= self.firmware.items()

    def _firmware_in(self, inventory: Inventory) -> dict[str, str]:
        told = (gpu for gpu in inventory.gpus if gpu.firmware and gpu.index is not None)
        return {gpu_name(inventory.node, gpu.index or 0): gpu.firmware.upper() for gpu in told}

    def update(self, inventory: Inventory, present_ms: int = LATEST_MS) -> list[str]:
        """Learns all of it, and returns the devices whose card has changed.

        `present_ms` is as in `NodeJobs.changes`.
        """
        if inventory.tells_jobs:
            self._update_jobs(inventory, present_ms)
        if self._is_from_before_a_swap(inventory, present_ms):
            return []
        self.introduce(inventory)
        self.firmware |= self._firmware_in(inventory)
        if inventory.driver:
            self.drivers[inventory.node] = inventory.driver
        swapped = []
        for device, gpu in self._cards_in(inventory):
            seen_ms = max(inventory.time_ms, self.card_seen_ms.get(device, 0))
            self.card_seen_ms[device] = min(seen_ms, present_ms)
            if self._is_another_card(device, gpu):
                swapped.append(device)
            elif device in self.cards and not gpu.serial:
                continue  # This source knows less than the last.
            self.cards[device] = gpu
        return swapped

    def _cards_in(self, inventory: Inventory) -> Iterator[tuple[str, Gpu]]:
        for gpu in inventory.gpus:
            if gpu.uuid and gpu.index is not None:
                yield gpu_name(inventory.node, gpu.index), gpu
            elif gpu.uuid and gpu.pci:
                yield self.usual_name(f"{inventory.node}/{gpu.pci}"), gpu

    def _is_another_card(self, device: str, gpu: Gpu) -> bool:
        return self.cards.get(device, gpu).bare_uuid != gpu.bare_uuid

    def _is_from_before_a_swap(self, inventory: Inventory, present_ms: int) -> bool:
        """Taken for news, it would make the next inventory a swap, which ends a card's faults."""
        return any(
            inventory.time_ms < self.card_seen_ms.get(device, 0) <= present_ms
            for device, gpu in self._cards_in(inventory)
            if self._is_another_card(device, gpu)
        )

    def _update_jobs(self, inventory: Inventory, present_ms: int) -> None:
        history = self.jobs.setdefault(inventory.node, [])
        if inventory.node not in self.job_sources:  # An older checkpoint has the history alone.
            self.job_sources[inventory.node] = NodeJobs(history[-1][1] if history else None)
        for since_ms, jobs in self.job_sources[inventory.node].changes(inventory, present_ms):
            if not history or history[-1][1] != jobs:
                while history and history[-1][0] > since_ms:  # A backlog, or another clock.
                    history.pop()
                history.append((since_ms, jobs))
