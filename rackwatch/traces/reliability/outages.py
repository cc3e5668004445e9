"""When GPUs were out of service, or would have been."""

from collections.abc import Iterator
from dataclasses import dataclass

from rackwatch.control.incidents.summary import MAX_EVIDENCE
from rackwatch.core.devices import owner_of
from rackwatch.core.holds import Hold
from rackwatch.core.incidents import Incident
from rackwatch.pipeline.store.reliability import Period

LOST, SILENT = "gpu.lost", "node.silent"


@dataclass(frozen=True)
class Outage:
    """A time in which some nodes' GPUs were out of service, or would have been, for one cause."""

    cause: str
    start_ms: int
    end_ms: int | None  # None while it lasts.
    nodes: tuple[str, ...]
    gpu: str = ""  # The one that it takes, if not all.
    while_unheard: bool = False  # It takes only those that are not heard.


def cause_of(hold: Hold) -> str:
    return hold.kind or ("operator" if hold.drained_by else "unexplained")


def _drained(period: Period, planned: bool) -> Iterator[tuple[Hold, int]]:
    """Each hold whose drain was made, or was only planned, and when."""
    for hold, drain in period.holds:
        if drain:
            start_ms, status = drain.at_ms, drain.status
        elif hold.covered:  # Its rack was out already, so it has no drain of its own.
            start_ms, status = hold.opened_ms, "done" if hold.is_real or hold.errands else "planned"
        else:
            continue
        if status == ("planned" if planned else "done"):
            yield hold, start_ms


def real_holds(period: Period) -> list[Hold]:
    return [hold for hold, _ in _drained(period, planned=False)]


def drains(period: Period, planned: bool) -> Iterator[Outage]:
    """From the drain to the end of the hold, since one that a person ends leaves no release."""
    for hold, start_ms in _drained(period, planned):
        end_ms = hold.since_ms if hold.state == "ended" else None
        yield Outage(cause_of(hold), start_ms, end_ms, hold.nodes)


def breakdowns(period: Period) -> Iterator[Outage]:
    """Lost GPUs and silent nodes do no work, whether or not anything drains them."""
    for incident in (*period.incidents, *period.merged):
        verdict = period.verdicts.get(incident.id, period.verdicts.get(incident.merged_into or ""))
        if incident.shadow or verdict is False:
            continue
        if incident.kind == SILENT:
            span = incident.opened_ms, incident.resolved_ms
            yield Outage(SILENT, *span, owners(incident), while_unheard=True)
        for gpu, lost_ms in _lost_gpus(incident).items():
            end_ms = incident.recovered_ms.get(gpu, incident.resolved_ms)
            yield Outage(LOST, lost_ms, end_ms, (owner_of(gpu),), gpu)


def owners(incident: Incident) -> tuple[str, ...]:
    return tuple(dict.fromkeys(map(owner_of, (incident.target, *incident.members))))


def _lost_gpus(incident: Incident) -> dict[str, int]:
    """Since when. A GPU may be lost long after the incident opened for a lesser fault."""
    since_ms: dict[str, int] = {}
    for finding in (each for each in incident.evidence if each.kind == LOST):
        at_ms = max(incident.opened_ms, finding.dating.true_ms if finding.dating else finding.at_ms)
        since_ms[finding.target] = min(at_ms, since_ms.get(finding.target, at_ms))
    if incident.kind == LOST and not 0 < len(incident.evidence) < MAX_EVIDENCE:
        explained = {each.target for each in incident.evidence}  # It had no room for the rest.
        rest = (each for each in (incident.target, *incident.members) if each not in explained)
        since_ms |= {gpu: incident.opened_ms for gpu in rest if "/" in gpu}
    return since_ms
