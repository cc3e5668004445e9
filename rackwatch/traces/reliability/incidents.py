"""The report's total and list of incidents."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from rackwatch.core.findings import severity_rank
from rackwatch.core.incidents import Incident
from rackwatch.core.times import to_iso
from rackwatch.pipeline.store.database import HOUR_MS
from rackwatch.pipeline.store.reliability import Period
from rackwatch.traces.sections import Cell, section

MAX_LISTED = 500


def totals(period: Period, note: str | None) -> dict[str, Any]:
    by_kind: dict[str, list[Incident]] = defaultdict(list)
    for incident in _real(period):
        by_kind[incident.kind].append(incident)

    def row(name: str, own: Sequence[Incident]) -> list[Cell]:
        return [
            name,
            len(own),
            sum(each.severity == "critical" for each in own),
            sum(each.opened_ms < period.start_ms for each in own),
            sum(_is_open(each, period) for each in own),
            sum(period.verdicts.get(each.id) is False for each in own),
        ]

    kinds = sorted(by_kind, key=lambda kind: (-len(by_kind[kind]), kind))
    return section(
        "incident_totals",
        "Incidents by kind",
        "Incidents that were open at some time in the period, of any severity. One that was "
        "merged into another counts as that one. The other columns are parts of the first.",
        "kind incidents critical from_before left_open false_alarms",
        [row("(all)", _real(period)), *(row(kind, by_kind[kind]) for kind in kinds)],
        note,
    )


def listed(period: Period) -> list[Incident]:
    ranked = sorted(_real(period), key=lambda i: (-severity_rank(i.severity), -i.opened_ms, i.id))
    return ranked[:MAX_LISTED]


def listing(period: Period, note: str | None) -> dict[str, Any]:
    def row(each: Incident) -> list[Cell]:
        status = "open" if _is_open(each, period) else "resolved"
        open_ms = min(each.resolved_ms or period.end_ms, period.end_ms) - each.opened_ms
        return [
            each.id,
            f"{to_iso(each.opened_ms)[:19]}Z",
            each.severity,
            each.kind,
            each.target,
            "false alarm" if period.verdicts.get(each.id) is False else status,
            open_ms / HOUR_MS,
        ]

    if (count := len(_real(period))) > MAX_LISTED:
        note = (
            f"These are the first {MAX_LISTED} of {count:,}. Ask for a shorter period for the rest."
        )
    return section(
        "incidents",
        "Incidents",
        "The same incidents, the gravest first and then the newest. The status and the hours are "
        "as they stood when the period ended.",
        "incident opened_at severity kind target status hours_open",
        map(row, listed(period)),
        note,
    )


def _real(period: Period) -> list[Incident]:
    return [each for each in period.incidents if not each.shadow]


def _is_open(incident: Incident, period: Period) -> bool:
    return incident.resolved_ms is None or incident.resolved_ms > period.end_ms
