"""What a vendor asks for before it replaces a card, in one zip archive."""

import json
import re
import tempfile
import zipfile
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from datetime import datetime
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np

from rackwatch.core.blocks import Block
from rackwatch.core.devices import owner_of
from rackwatch.core.errors import InputError
from rackwatch.core.hostlist import natural_order
from rackwatch.core.records import Event, Inventory, Item
from rackwatch.core.times import to_iso, to_ms
from rackwatch.models.trends.cards import Cards, known_names
from rackwatch.pipeline.store.evidence import AFTER_MS, BEFORE_MS
from rackwatch.traces import card_text, export

VERSION = 1

Json = dict[str, Any]

_HEALTH = re.compile(r"ecc_|row_remap|retired_|sram_|pcie_(replays|link)|nvlink_(?![rt]x)")
_NAMES = ("model", "serial", "uuid", "pci")


@dataclass
class _Facts:
    """What the telemetry says of the nodes that an incident names."""

    owners: set[str]
    inventories: list[Inventory] = field(default_factory=list)
    events: list[Event] = field(default_factory=list)
    # By GPU and metric, the first and last (time, value) of each block.
    readings: dict[tuple[str, str], list[tuple[int, float]]] = field(
        default_factory=lambda: defaultdict(list)
    )

    def note(self, items: Iterable[Item]) -> Iterator[Item]:
        for item in items:
            if isinstance(item, Inventory) and item.node in self.owners:
                self.inventories.append(item)
            elif isinstance(item, Event) and owner_of(item.device) in self.owners:
                self.events.append(item)
            elif isinstance(item, Block) and item.schema.kind == "gpu":
                self._note_counters(item)
            yield item

    def _note_counters(self, block: Block) -> None:
        metrics = list(filter(_HEALTH.match, block.schema.metrics))
        for index, device in enumerate(block.devices):
            if owner_of(device) in self.owners:
                own = block.take(block.device_index == index)
                for metric in metrics:
                    values = own.values[:, block.schema.columns[metric]]
                    read = np.flatnonzero(~np.isnan(values))
                    ends = read[np.argsort(own.time_ms[read])][:: max(1, len(read) - 1)]
                    self.readings[device, metric] += zip(
                        own.time_ms[ends].tolist(), values[ends].tolist(), strict=True
                    )


def around(incident: Mapping[str, Any], items: Iterable[Item]) -> Iterator[Item]:
    """Of a recording, the incident's nodes: all their events, and samples near its opening."""
    owners, opened_ms = _owners(incident), _opened_ms(incident)
    for item in items:
        if isinstance(item, Block):
            ours = np.array([owner_of(device) in owners for device in item.devices], bool)
            near = (item.time_ms >= opened_ms - BEFORE_MS) & (item.time_ms < opened_ms + AFTER_MS)
            if len(block := item.take(near & ours[item.device_index])):
                yield block.compacted()
        elif (isinstance(item, Event) and owner_of(item.device) in owners) or (
            isinstance(item, Inventory) and item.node in owners
        ):
            yield item


def write(incident: Mapping[str, Any], evidence: Iterable[Item], path: Path) -> Json:
    """Takes the incident as the API gives it. Returns what went into `bundle.json`."""
    with _archive(path) as (bundle, trace):
        return _add_incident(bundle, "", incident, evidence, trace)


def write_card(
    card: Mapping[str, Any],
    incidents: Iterable[tuple[Mapping[str, Any], Iterable[Item]]],
    path: Path,
) -> None:
    """The card's record, and a folder for each incident with what `write` would pack of it."""
    # Who at the site marked it is none of the vendor's business.
    card = {**card, "returned": card["returned"] and {**card["returned"], "who": None}}
    del card["marks"]
    with _archive(path) as (bundle, trace):
        bundle.writestr("summary.txt", _text(card_text.in_full(card)))
        document = {"version": VERSION, "rackwatch": version("rackwatch"), "card": card}
        bundle.writestr("card.json", json.dumps(document, indent=2))
        for incident, evidence in incidents:
            name = re.sub(r"[^\w-]", "_", f"{incident['opened_at'][:10]}-{incident['id']}")
            _add_incident(bundle, f"incidents/{name}/", incident, evidence, trace)


@contextmanager
def _archive(path: Path) -> Iterator[tuple[zipfile.ZipFile, Path]]:
    """An archive that appears at `path` only once it is whole, and a scratch file for a trace."""
    try:
        with tempfile.TemporaryDirectory(dir=path.parent) as folder:
            archive = Path(folder, "bundle.zip")
            with zipfile.ZipFile(archive, "w", zipfile.ZIP_DEFLATED) as bundle:
                yield bundle, Path(folder, "trace.rwt")
            archive.replace(path)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror or error}") from None


def _add_incident(
    bundle: zipfile.ZipFile,
    folder: str,
    incident: Mapping[str, Any],
    evidence: Iterable[Item],
    trace: Path,
) -> Json:
    facts = _Facts(_owners(incident))
    export.write(_without_jobs(facts.note(evidence)), trace)
    document = _document(incident, facts)
    bundle.writestr(f"{folder}summary.txt", _text(_summary(document)))
    bundle.writestr(f"{folder}kernel.log", _text(_kernel_lines(document)))
    bundle.writestr(f"{folder}bundle.json", json.dumps(document, indent=2))
    bundle.write(trace, f"{folder}{trace.name}")
    return document


def _owners(incident: Mapping[str, Any]) -> set[str]:
    return set(map(owner_of, (incident["target"], *incident["members"])))


def _opened_ms(incident: Mapping[str, Any]) -> int:
    return to_ms(datetime.fromisoformat(incident["opened_at"]))


def _without_jobs(items: Iterable[Item]) -> Iterator[Item]:
    """What a site runs is none of its vendor's business."""
    for item in items:
        yield replace(item, jobs=None, allocations=None) if isinstance(item, Inventory) else item


def _document(incident: Mapping[str, Any], facts: _Facts) -> Json:
    cards, opened_ms = Cards(facts.inventories), _opened_ms(incident)
    names, drivers = cards.names, _drivers(facts.inventories, opened_ms)
    gpus: dict[str, Json] = defaultdict(dict)
    for device, gpu in cards.gpus_at(opened_ms).items():  # Never the card's replacement.
        gpus[device] = known_names(gpu) | {"driver": drivers.get(owner_of(device), "")}
    for (device, metric), readings in sorted(facts.readings.items()):
        if readings:
            ends = {"first": min(readings)[1], "last": max(readings)[1]}
            gpus[names.usual_name(device)].setdefault("counters", {})[metric] = ends
    events = [
        {
            "at": to_iso(event.time_ms),
            "device": names.usual_name(event.device),
            "code": event.code,
            "count": event.count,
            "line": event.text,
        }
        for event in facts.events
    ]
    # An incident may have grown worse long after the samples that were kept.
    listed = {(event["at"], event["code"]) for event in events}
    events += [
        {"at": e["at"], "device": e["device"], "code": e["signal"], "count": 1, "line": e["line"]}
        for e in incident["evidence"]
        if "line" in e and (e["at"], e["signal"]) not in listed
    ]
    named = {incident["target"], *incident["members"]}
    order = sorted(gpus, key=lambda device: (device not in named, natural_order(device)))
    return {
        "version": VERSION,
        "rackwatch": version("rackwatch"),
        "incident": {key: value for key, value in incident.items() if key != "jobs"},
        "gpus": [{"device": each, "affected": each in named, **gpus[each]} for each in order],
        "events": sorted(events, key=lambda event: str(event["at"])),
    }


def _drivers(inventories: list[Inventory], opened_ms: int) -> dict[str, str]:
    """Each node's driver when the incident opened, or else the first that it reported after."""
    drivers: dict[str, str] = {}
    for inventory in sorted(inventories, key=lambda each: each.time_ms):
        if inventory.driver and (inventory.time_ms <= opened_ms or inventory.node not in drivers):
            drivers[inventory.node] = inventory.driver
    return drivers


def _text(lines: Iterable[str]) -> str:
    return "".join(re.sub(r"[\x00-\x1f\x7f-\x9f]", " ", line) + "\n" for line in lines)


def _kernel_lines(document: Json) -> Iterator[str]:
    for event in document["events"]:
        repeats = f" ({event['count']} times)" if event["count"] > 1 else ""
        yield f"{event['at']} {event['device']} {event['line'] or event['code']}{repeats}"


def _summary(document: Json) -> Iterator[str]:
    incident = document["incident"]
    yield f"{incident['severity']} {incident['kind']} on {incident['target']}"
    yield incident["summary"]
    yield f"Opened {incident['opened_at']}; resolved {incident['resolved_at'] or 'not yet'}."
    affected = [gpu for gpu in document["gpus"] if gpu["affected"]]
    for gpu in affected or document["gpus"]:
        yield from ("", gpu["device"])
        yield from (f"  {name}: {gpu.get(name) or 'not reported'}" for name in (*_NAMES, "driver"))
        codes = (event["code"] for event in document["events"] if event["device"] == gpu["device"])
        yield f"  events: {', '.join(dict.fromkeys(codes)) or 'none'}"
        for metric, ends in gpu.get("counters", {}).items():
            change = "" if ends["first"] == ends["last"] else f", from {ends['first']:.0f}"
            yield f"  {metric}: {ends['last']:.0f}{change}"
