"""One look at a node's GPUs through the agent's NVML worker, under the agent's names for them."""

import itertools
import sys
from dataclasses import dataclass, field
from typing import Any, Literal

from rackwatch.collectors.gpu_slots import GpuSlots
from rackwatch.collectors.nvml.process import START_DEADLINES, HungError, Worker
from rackwatch.collectors.setup import Setup
from rackwatch.collectors.upkeep.programs import scratch_file, text_of
from rackwatch.core.devices import pci_address
from rackwatch.core.errors import UnavailableError
from rackwatch.core.records import Gpu

Reading = dict[str, Any]
DriverState = Literal["working", "absent", "forbidden", "broken"]

_UNLISTED = {"gpu.lost": "the driver does not list it"}


@dataclass(frozen=True)
class Seen:
    """A GPU that is there or should be, with what it said."""

    gpu: Gpu  # Its index is that of its slot.
    nvml_index: int | None = None
    values: dict[str, Any] = field(default_factory=dict)
    troubles: dict[str, str] = field(default_factory=dict)  # Text, by event code.

    @property
    def name(self) -> str:
        return f"gpu{self.gpu.index}"


@dataclass(frozen=True)
class Survey:
    """What the driver said at one moment."""

    gpus: list[Seen]
    driver: DriverState = "working"
    cause: str = ""  # Of a driver that does not work.


def survey(setup: Setup, slots: GpuSlots) -> Survey:
    """The slots learn of the GPUs that are found, so that a later survey expects them."""
    with scratch_file() as complaints:
        worker = Worker(None, complaints)
        try:
            started, readings = _read(worker, setup.site.agent.nvml.deadline_s)
        except (UnavailableError, OSError) as error:
            started, readings = {"error": str(error)}, {}
        finally:
            worker.stop()
            sys.stderr.write(text_of(complaints))
    if "error" not in started:
        return Survey(_named(setup, slots, readings))
    listed = [g for g in slots.gpus if g.uuid.startswith("GPU-") and not setup.is_lent(g.pci)]
    reasons: tuple[DriverState, ...] = ("absent", "forbidden")
    driver: DriverState = next((each for each in reasons if started.get(each)), "broken")
    return Survey([Seen(gpu, troubles=_UNLISTED) for gpu in listed], driver, started["error"])


def _read(worker: Worker, deadline_s: float) -> tuple[Reading, dict[int, Reading]]:
    worker.start()
    patience_s = START_DEADLINES * deadline_s
    if (started := worker.ask(False, patience_s)["results"].get("start")) is None:
        raise HungError(f"the driver did not start in {patience_s:g} s")
    if "error" in started:
        return started, {}
    reply = worker.ask(True, deadline_s)
    troubles = [each.get("troubles", ()) for each in reply["results"].values()]
    if any("gpu.read_error" in each for each in troubles) and not reply["stuck_s"]:
        reply = worker.ask(True, deadline_s)  # As for the agent, such an error must last to count.
    hung = {"source.hung": f"a driver call has not returned in {deadline_s:g} s"}
    tasks = reply["results"] | {
        task: {"identity": {}, "troubles": hung} for task in reply["stuck_s"]
    }
    return started, {int(task): each for task, each in tasks.items() if task.isdecimal()}


def _named(setup: Setup, slots: GpuSlots, readings: dict[int, Reading]) -> list[Seen]:
    found = {
        index: Gpu(index, **{**names, "pci": pci_address(names["pci"]) or ""})
        for index, reading in sorted(readings.items())
        if (names := reading["identity"])
    }
    slots.learn(found.values())
    indexes = {slots.find(gpu.pci or gpu.uuid): index for index, gpu in found.items()}
    nameless = sorted(readings.keys() - indexes.values())  # They could not be opened.
    seen, last = [], -1
    for gpu in slots.gpus:
        if (index := indexes.get(gpu.index)) is not None:
            reading, last = readings[index], index
            seen.append(Seen(gpu, index, reading["fast"] | reading["slow"], reading["troubles"]))
        elif not setup.is_lent(gpu.pci) and (gpu.uuid.startswith("GPU-") or not gpu.uuid):
            troubles = _UNLISTED
            if last + 1 in nameless:  # The driver lists GPUs in the order of their slots.
                nameless.remove(last := last + 1)
                troubles = readings[last]["troubles"]
            seen.append(Seen(gpu, troubles=troubles))
    taken = {gpu.index for gpu in slots.gpus}
    for index in nameless:
        taken.add(slot := next(each for each in itertools.count(index) if each not in taken))
        seen.append(Seen(Gpu(slot), index, troubles=readings[index]["troubles"]))
    return sorted(seen, key=lambda each: each.gpu.index or 0)
