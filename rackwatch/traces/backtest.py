"""Two configurations over one history, and what differs between them."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from rackwatch.core.devices import owner_of
from rackwatch.core.errors import InputError
from rackwatch.core.incidents import Action, Incident
from rackwatch.core.records import Inventory, Item
from rackwatch.core.report import Report
from rackwatch.core.settings.site import Site
from rackwatch.core.times import LATEST_MS, to_iso
from rackwatch.traces.replay import replay_under_each

VERSION = 1

Json = dict[str, Any]
# Stretches follow each other in time, and only one is held at once. Within one, any order will do.
Stretches = Iterable[Iterable[Item]]

_HOUR_MS = 3_600_000
_COMPARED = ("kind", "severity", "opened_at", "resolved_at", "members", "actions")


def backtest(
    history: Stretches,
    baseline: Site,
    candidate: Site,
    warnings: Sequence[str] = (),
    kernel_logs: Callable[[], int] = int,
) -> Json:
    """docs/backtest.md describes the result. Reading the history adds to the last two."""
    sites = [baseline] if baseline == candidate else [baseline, candidate]
    outcomes = _replay(history, sites, kernel_logs)
    report = outcomes[0].report
    if report.start_ms is None or report.end_ms is None:
        raise InputError("there is no telemetry in that history; check its source and its times")
    return {
        "version": VERSION,
        "start": to_iso(report.start_ms),
        "end": to_iso(report.end_ms),
        "samples": report.samples,
        "gpus": sum(outcomes[0].gpus_of_node.values()),
        "coverage": replace(outcomes[-1].report, warnings=list(warnings)).to_dict()["coverage"],
        "baseline": outcomes[0].totals(),
        "candidate": outcomes[-1].totals(),
        **difference(report, outcomes[-1].report),
        "shadow": [incident.to_dict() for incident in outcomes[-1].report.shadow_incidents],
    }


def in_stretches(
    read: Callable[[int, int], Iterable[Item]],
    start_ms: int,
    end_ms: int,
    length_ms: int,
    show: Callable[[str, float], None],
) -> Stretches:
    """`read` gives what there is from one time to just before another."""
    for from_ms in range(start_ms, end_ms, length_ms):
        show("Replaying", (from_ms - start_ms) / (end_ms - start_ms))
        items = read(from_ms, min(from_ms + length_ms, end_ms))
        yield items if from_ms == start_ms else _without_older_inventory(items, from_ms)


def _without_older_inventory(items: Iterable[Item], from_ms: int) -> Iterator[Item]:
    return (i for i in items if not isinstance(i, Inventory) or i.time_ms >= from_ms)


@dataclass(frozen=True)
class Outcome:
    """What one configuration made of a history, with what is needed to count its GPU-hours."""

    report: Report
    gpus_of_node: Counter[str]
    rack_of_node: dict[str, str]

    def totals(self) -> Json:
        actions = Counter((action.type, action.status) for action in self.report.actions)
        hours = self._hours_out()
        # A node that is known only from its kernel log is taken to be like most others.
        [(usual, _)] = Counter(self.gpus_of_node.values()).most_common(1) or [(0, 0)]
        gpu_hours = sum(self.gpus_of_node.get(node, usual) * out for node, out in hours.items())
        return {
            "incidents": len(self.report.incidents),
            "pages": actions["page", "planned"],
            "drains": actions["drain", "planned"],
            "blocked_drains": actions["drain", "blocked"],
            "node_hours_out": round(sum(hours.values()), 3),
            "gpu_hours_out": round(gpu_hours, 3),
        }

    def _hours_out(self) -> dict[str, float]:
        """A node is out for as long as it or its rack is drained, and never twice at once."""
        members = defaultdict(list)
        for node, rack in self.rack_of_node.items():
            members[rack].append(node)
        spans = defaultdict(list)
        for target, span in _drained(self.report.actions, self.report.end_ms or 0):
            for node in members.get(target, [target]):
                spans[node].append(span)
        return {node: covered_ms(each) / _HOUR_MS for node, each in spans.items()}


def _drained(actions: Sequence[Action], end_ms: int) -> Iterator[tuple[str, tuple[int, int]]]:
    since_ms: dict[str, int] = {}
    for action in sorted(actions, key=lambda action: action.at_ms):
        if (action.type, action.status) == ("drain", "planned"):
            since_ms.setdefault(action.target, action.at_ms)
        elif (action.type, action.status) == ("release", "planned") and action.target in since_ms:
            yield action.target, (since_ms.pop(action.target), action.at_ms)
    yield from ((target, (start_ms, end_ms)) for target, start_ms in since_ms.items())


def covered_ms(spans: list[tuple[int, int]]) -> int:
    total_ms = reached_ms = 0
    for start_ms, end_ms in sorted(spans):
        total_ms += max(0, end_ms - max(start_ms, reached_ms))
        reached_ms = max(reached_ms, end_ms)
    return total_ms


def _replay(
    history: Stretches, sites: Sequence[Site], kernel_logs: Callable[[], int]
) -> list[Outcome]:
    reports, names = replay_under_each(history, sites, kernel_logs=kernel_logs)
    read = reports[0]
    gpus = {each["id"] for each in read.devices if each["kind"] == "gpu"} | {*names.names.values()}
    gpus_of_node = Counter(map(owner_of, set(map(names.usual_name, gpus))))
    return [
        Outcome(
            report,
            gpus_of_node,
            names.racks | {node: rack.name for rack in site.racks for node in rack.nodes},
        )
        for report, site in zip(reports, sites, strict=True)
    ]


def difference(baseline: Report, candidate: Report) -> dict[str, list[Json]]:
    """Two incidents are the same one if they have one cause and were open at some one time."""
    before, after = _with_actions(baseline), _with_actions(candidate)
    unmatched = defaultdict(list)
    for incident in baseline.incidents:
        unmatched[incident.cause].append(incident)
    found: dict[str, list[Json]] = {"new": [], "gone": [], "changed": [], "unchanged": []}
    for incident in candidate.incidents:
        now = after[incident.id]
        twin = next((each for each in unmatched[incident.cause] if _overlap(each, incident)), None)
        if twin is None:
            found["new"].append(now)
            continue
        unmatched[incident.cause].remove(twin)
        was = before.pop(twin.id)
        if fields := [name for name in _COMPARED if _gist(was, name) != _gist(now, name)]:
            found["changed"].append({"fields": fields, "baseline": was, "candidate": now})
        else:
            found["unchanged"].append(now)
    return found | {"gone": list(before.values())}


def _with_actions(report: Report) -> dict[str, Json]:
    listed = {each.id: {**each.to_dict(), "actions": []} for each in report.incidents}
    for action in report.actions:
        if action.incident in listed:
            listed[action.incident]["actions"].append(action.to_dict())
    return listed


def _gist(incident: Json, field: str) -> object:
    if field == "actions":
        return sorted((a["at"], a["type"], a["target"], a["status"]) for a in incident[field])
    return incident[field]


def _overlap(one: Incident, other: Incident) -> bool:
    ends_ms = (each.resolved_ms or LATEST_MS for each in (one, other))
    return max(one.opened_ms, other.opened_ms) <= min(ends_ms)
