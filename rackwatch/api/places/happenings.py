"""The incidents, holds and silences of a place in a range of time, and all on one time axis."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from rackwatch.api.places.lookup import Directory
from rackwatch.control.drains.capacity import unfit_nodes
from rackwatch.core import accounts, hostlist
from rackwatch.core.devices import owner_of
from rackwatch.core.holds import Hold, Silence
from rackwatch.core.incidents import Incident
from rackwatch.core.kinds import kind_of
from rackwatch.core.names import Listing
from rackwatch.core.repairs import Check, Repair, in_words
from rackwatch.core.silences import maintenance_of
from rackwatch.core.times import to_iso
from rackwatch.pipeline.service import Service
from rackwatch.pipeline.store import MAX_PAGE, incidents, operations, place_history

MOST = 200  # Of each sort of thing, in one answer. The newest are given.

Mark = dict[str, Any]


def mark(
    lane: str, start_ms: int, end_ms: int | None, level: str, label: str, **more: object
) -> Mark:
    """One thing on the time axis. An instant ends when it starts, and what goes on has no end."""
    end = None if end_ms is None else to_iso(end_ms)
    return {
        "lane": lane,
        "start": to_iso(start_ms),
        "end": end,
        "level": level,
        "label": label,
    } | more


def incident_mark(incident: Incident) -> Mark:
    label = f"{kind_of(incident.kind).title} on {incident.target}"
    start_ms, end_ms = incident.began_ms, incident.resolved_ms
    more = {"detail": incident.summary, "incident": incident.id}
    return mark("incidents", start_ms, end_ms, incident.severity, label, **more)


def without_evidence(incident: Incident) -> dict[str, Any]:
    return {key: value for key, value in incident.to_dict().items() if key != "evidence"}


def why_unfit(service: Service) -> dict[str, str]:
    """By node, as `capacity` and `/metrics` have it."""
    return unfit_nodes(service.topology, *service.standing())


def blindness(service: Service) -> list[str]:
    """Why a fault could now go unfound, wherever it is."""
    troubles = service.troubles()
    why = [troubles[part] for part in sorted(troubles.keys() - {"paging"})]
    return [accounts.sentences(f"faults may be going unfound: {why[0]}")] if why else []


@dataclass(frozen=True, slots=True)
class Happenings:
    """What was open on a place at some time in a range. Each list has the newest first."""

    incidents: list[Incident]
    holds: list[Hold]
    silences: list[Silence]
    is_cut: bool  # Whether there were more than are given.

    @classmethod
    def read(
        cls,
        directory: Directory,
        nodes: Collection[str],
        plant: Collection[str],
        start_ms: int,
        end_ms: int,
    ) -> "Happenings":
        """`plant` is the racks and the CDU whose own faults reach these nodes."""
        database, plant = directory.database, list(filter(None, plant))
        spelt = list(directory.spellings_of(nodes))
        during: dict[str, Any] = {"limit": MOST + 1, "start_ms": start_ms, "end_ms": end_ms}
        found = incidents.list_incidents(database, nodes=spelt, **during).items if spelt else []
        if plant:
            shared = incidents.list_incidents(database, targets=plant, **during).items
            found += (each for each in shared if len(nodes) != 1 or reaches_all(each))
        listed = sorted(
            {each.id: each for each in found}.values(), key=lambda each: -each.opened_ms
        )
        holds = place_history.holds(database, [*spelt, *plant], start_ms, end_ms, MOST + 1).items
        silences = _silences(directory, {*spelt, *plant}, start_ms, end_ms)
        is_cut = max(len(listed), len(holds), len(silences)) > MOST
        return cls(listed[:MOST], holds[:MOST], silences[:MOST], is_cut)

    def to_dict(self) -> dict[str, Any]:
        return {
            "incidents": list(map(without_evidence, self.incidents)),
            "holds": [each.to_dict() for each in self.holds],
            "silences": [each.to_dict() for each in self.silences],
        }

    def marks(self) -> Iterator[Mark]:
        yield from map(incident_mark, self.incidents)
        for hold in self.holds:
            yield from _hold_marks(hold)
        for each in self.silences:
            label = f"Silence of {each.kind or 'all but leaks'}"
            detail = f"{each.who}: {each.why}"
            yield mark("silences", each.start_ms, each.end_ms, "info", label, detail=detail)


def reaches_all(incident: Incident) -> bool:
    """Whether it is a fault of the plant, and not a trouble that only its members share."""
    return kind_of(incident.kind).reach == "plant" or not incident.members


def in_order(marks: Iterable[Mark]) -> list[Mark]:
    return sorted(marks, key=lambda each: each["start"], reverse=True)


def _hold_marks(hold: Hold) -> Iterator[Mark]:
    account = accounts.of_hold(hold)
    end_ms = hold.since_ms if hold.state == "ended" else None
    detail = accounts.sentences(account.headline, account.detail)
    yield mark("holds", hold.opened_ms, end_ms, "warning", f"Hold of {hold.target}", detail=detail)
    steps: list[Repair | Check] = [each for each in hold.mending.repairs if each.was_taken]
    for step in [*steps, hold.check] if hold.check else steps:
        level = {"failed": "critical", "mended": "ok", "passed": "ok"}.get(step.state, "info")
        name = in_words(step.step) if isinstance(step, Repair) else "check"
        detail = accounts.sentences(step.summary)
        until_ms = end_ms if step.state in ("running", "judging") else step.since_ms
        start_ms, label = step.started_ms or step.since_ms, f"{name.capitalize()} of {hold.target}"
        yield mark("repairs", start_ms, until_ms, level, label, detail=detail)


def _silences(directory: Directory, names: set[str], start_ms: int, end_ms: int) -> list[Silence]:
    """Those that cover any part of these places. The site file's windows have no id."""
    windows = maintenance_of(directory.topology.site.actions)
    stored = operations.list_silences(directory.database, MAX_PAGE, None, start_ms).items
    listing = Listing(names)

    def covers(targets: Sequence[str]) -> bool:
        owners = (owner_of(host) for each in targets for host in hostlist.expand(each))
        return not targets or any(listing.name_of(owner) in names for owner in owners)

    return [
        each
        for each in (*stored, *windows)
        if max(each.start_ms, start_ms) < min(each.end_ms, end_ms) and covers(each.targets)
    ]
