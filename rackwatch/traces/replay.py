"""Runs recorded telemetry through the production detectors and controller."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from itertools import groupby
from pathlib import Path

from rackwatch.collectors.formats.assembly import is_needed
from rackwatch.control.controller import Controller
from rackwatch.core.aliases import aliases
from rackwatch.core.blocks import Block
from rackwatch.core.commands import Command, clear_of_event
from rackwatch.core.devices import owner_of
from rackwatch.core.findings import DetectorOutput
from rackwatch.core.holds import Hold
from rackwatch.core.incidents import Action, Incident
from rackwatch.core.names import renamed, spellings_in
from rackwatch.core.records import CLEARED, Event, Inventory, Item, Tick
from rackwatch.core.report import Report, Tally
from rackwatch.core.settings.site import Site
from rackwatch.models import unjudged
from rackwatch.models.engine import sight
from rackwatch.models.engine.identity import Identities
from rackwatch.models.engine.runtime import Runtime, narrower
from rackwatch.traces.ordering import Pages
from rackwatch.traces.readers import kernel_log
from rackwatch.traces.readers.base import Hints
from rackwatch.traces.readers.detect import TextReader, read_file

ShowProgress = Callable[[str, float], None]  # A stage, and the share of it that is done.

_BATCH_ROWS = 131_072
_RECORD_ROWS = 16  # An event costs about as much as this many rows.


def _quietly(stage: str, share: float) -> None:
    pass


class Replayer:
    """Detectors and controller, on the time of a stream that the caller keeps in order."""

    def __init__(self, site: Site) -> None:
        self.runtime = Runtime(site)
        self._controller = Controller(site)
        self._outputs: list[DetectorOutput | Command] = []
        self._incidents: dict[str, Incident] = {}
        self._actions: dict[str, Action] = {}
        self._holds: dict[str, Hold] = {}
        self._nodes: set[str] = set()
        self._gpus_noted = 0

    def note_nodes(self, devices: Iterable[str]) -> None:
        """With no site file, budgets are shares of the nodes seen, so name them all early."""
        self._nodes.update(map(owner_of, devices))
        self._controller.view.nodes_seen = len(self._nodes)

    def add(self, entry: Block | Event | Inventory) -> None:
        """A block must have been through `runtime.narrow`."""
        if isinstance(entry, Block):
            self.runtime.add_samples(entry)
            if entry.schema.kind == "gpu" and len(entry):
                gpus = self.runtime.state.tables["gpu"].names
                self.note_nodes(gpus[self._gpus_noted :])
                self._gpus_noted = len(gpus)
        elif isinstance(entry, Inventory):
            # An earlier clear must not undo what this one says, nor a new version date back.
            state = self.runtime.state
            upgraded = entry.node in state.identities.drivers and (
                state.identities.has_new_version(entry)
            )
            if state.clears or upgraded:
                self.advance(entry.time_ms - 1)
            self.note_nodes([entry.node])
            self._outputs += self.runtime.add_record(entry)
        elif entry.code == CLEARED:
            self._outputs += [clear_of_event(entry), *self.runtime.add_record(entry)]
        else:
            self.note_nodes([entry.device])
            self._outputs += self.runtime.add_record(entry)

    def advance(self, complete_ms: int) -> None:
        """Nothing more will be added for this time or earlier."""
        until_ms = complete_ms - complete_ms % 1000
        outputs = sorted([*self._outputs, *self.runtime.advance(until_ms)], key=_at_ms)
        self._outputs = [output for output in outputs if output.at_ms > until_ms]
        for at_ms, group in groupby(outputs[: len(outputs) - len(self._outputs)], _at_ms):
            self._controller.apply(group, at_ms)
        self._collect()

    def finish(self, report: Report, kernel_logs: int = 0) -> Report:
        """The report of what was read, with what was found and planned."""
        if report.end_ms is not None:
            self.advance(report.end_ms + 999)
            self._controller.apply([], report.end_ms)
            self._controller.flush()
            self._collect()
        listed = [each for each in self._incidents.values() if not each.merged_into]
        listed.sort(key=lambda incident: (incident.opened_ms, incident.target, incident.kind))
        # An action belongs, in the end, to the incident that explained its own.
        actions = [replace(a, incident=self._root(a.incident)) for a in self._actions.values()]
        actions.sort(key=lambda action: (action.at_ms, action.type != "page"))
        seen = sight.coverage(self.runtime.state)
        seen = replace(seen, kernel_logs=seen.kernel_logs + kernel_logs)
        return replace(
            report,
            coverage=unjudged.describe(
                seen, self._controller.view.topology, report, _is_understood
            ),
            renames=self.runtime.names.renames(self.runtime.names.settled),
            incidents=[incident for incident in listed if not incident.shadow],
            shadow_incidents=[incident for incident in listed if incident.shadow],
            actions=actions,
            holds=list(self._holds.values()),
        )

    def _root(self, incident_id: str) -> str:
        merged_into = self._incidents[incident_id].merged_into
        return self._root(merged_into) if merged_into else incident_id

    def _collect(self) -> None:
        if decision := self._controller.state.take_changes():
            self._incidents |= decision.incidents
            self._actions |= decision.actions
            self._holds |= decision.holds


def _is_understood(name: str) -> bool:
    """Exporters' parts and flags are kept under their own names, beside what was made of them."""
    return bool(aliases().metrics(name)) or is_needed(name, aliases())


def _at_ms(output: DetectorOutput | Command) -> int:
    return output.at_ms


def replay_under_each(
    history: Iterable[Iterable[Item]],
    sites: Sequence[Site],
    show: ShowProgress = _quietly,
    kernel_logs: Callable[[], int] = int,
) -> tuple[list[Report], Identities]:
    """A report for each site, and the names that the history gave its GPUs.

    The history is stretches in order of time, each of which may be in any order. Each is read
    whole, and then judged in order. `kernel_logs` then says how many of those it came from.
    """
    replayers, tally = [Replayer(site) for site in sites], Tally()
    narrow = narrower([rule for site in sites for rule in site.site_rules])
    for stretch in history:
        with closing(Pages()) as pages:
            cast = _Cast()
            for item in stretch:
                if isinstance(item, Block):
                    pages.add(narrow(tally.add_block(item)))
                elif not isinstance(item, Tick):
                    pages.add(item)
                if isinstance(item, Event):
                    tally.add_event(item)
                cast.add(item)
            for replayer in replayers:
                _judge(pages, replayer, cast.introduce(replayer), show)
    first = replayers[0].runtime
    read = tally.report(first.names.device, first.state.identities.usual_name)
    return [replayer.finish(read, kernel_logs()) for replayer in replayers], first.state.identities


@dataclass
class _Cast:
    """Who is in a stretch of history. It is known in advance, so that early items are named too."""

    spellings: set[str] = field(default_factory=set)
    nodes: set[str] = field(default_factory=set)  # Those that events name.
    gpus: dict[str, None] = field(default_factory=dict)
    inventories: dict[Inventory, None] = field(default_factory=dict)  # In order, and each once.

    def add(self, item: Item) -> None:
        self.spellings |= (spellings := spellings_in(item))
        if isinstance(item, Inventory):
            plain = Inventory(0, item.node, item.gpus, rack=item.rack)
            self.inventories[plain] = self.inventories.pop(plain, None)
        elif isinstance(item, Block):
            self.gpus |= dict.fromkeys(item.devices if item.schema.kind == "gpu" else ())
        elif isinstance(item, Event) and item.code != CLEARED:
            self.nodes |= spellings

    def introduce(self, replayer: Replayer) -> dict[str, str]:
        """Returns the names of the spellings that are not their own."""
        names, identities = replayer.runtime.names, replayer.runtime.state.identities
        names.meet(self.spellings, self.inventories)
        renames = names.renames(self.spellings)
        for inventory in self.inventories:
            identities.introduce(renamed(inventory, renames))
        gpus = list(map(names.device, self.gpus))
        replayer.runtime.state.table("gpu").slots(gpus)
        replayer.note_nodes([*gpus, *map(names.of, self.nodes)])
        return renames


def _judge(pages: Pages, replayer: Replayer, renames: dict[str, str], show: ShowProgress) -> None:
    rows = _BATCH_ROWS  # The stretch before is complete.
    for done, (first_ms, entry) in enumerate(pages):
        if rows >= _BATCH_ROWS:
            replayer.advance(first_ms - 1)
            show("Judging", done / len(pages))
            rows = 0
        replayer.add(renamed(entry, renames))
        rows += len(entry) if isinstance(entry, Block) else _RECORD_ROWS


def replay_items(items: Iterable[Item], site: Site, show: ShowProgress = _quietly) -> Report:
    [report], _ = replay_under_each([items], [site], show)
    return report


def replay_files(
    paths: Sequence[Path], site: Site, hints: Hints, show: ShowProgress = _quietly
) -> Report:
    hints = replace(hints, kernel_patterns=site.kernel_patterns)
    warnings: list[str] = []
    readers: list[TextReader] = []
    total_bytes = max(1, sum(path.stat().st_size for path in paths if path.is_file()))
    read_bytes = 0

    def on_read(count: int) -> None:
        nonlocal read_bytes
        read_bytes += count
        show("Reading", min(1, read_bytes / total_bytes))

    def items() -> Iterator[Item]:
        for path in paths:
            yield from read_file(path, hints, warnings.append, on_read, readers.append)

    [report], _ = replay_under_each([items()], [site], show, lambda: readers.count(kernel_log))
    return replace(report, warnings=warnings)
