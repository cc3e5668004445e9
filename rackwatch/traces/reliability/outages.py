"""When GPUs were out of service, or would have been, and the GPU-hours that this comes to."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from rackwatch.core.devices import owner_of
from rackwatch.core.holds import Hold
from rackwatch.pipeline.store.database import HOUR_MS
from rackwatch.pipeline.store.reliability import Period
from rackwatch.traces.backtest import covered_ms


@dataclass(frozen=True)
class Outage:
    """A time in which some nodes' GPUs were out of service, or would have been, for one cause."""

    cause: str
    start_ms: int
    end_ms: int | None  # None while it lasts.
    nodes: tuple[str, ...]
    gpus: int | None = None  # How many of each node's; None is all.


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
    for incident in period.incidents:
        if incident.shadow or period.verdicts.get(incident.id) is False:
            continue
        span = (incident.kind, incident.opened_ms, incident.resolved_ms)
        devices = {incident.target, *incident.members}
        if incident.kind == "gpu.lost":
            # One GPU's Xid and its missing samples may name it in two ways.
            names = {each.target for each in incident.evidence if each.kind == "gpu.lost"}
            lost = max(1, sum("/gpu" in name for name in names))
            yield Outage(*span, (owner_of(incident.target),), lost)
        elif incident.kind == "node.silent":
            yield Outage(*span, tuple(period.gpus_of_node.keys() & map(owner_of, devices)))


def fleet(period: Period) -> Counter[str]:
    """GPUs by node. A node that was out, and sent nothing, is taken to be like most others."""
    [(usual, _)] = Counter(period.gpus_of_node.values()).most_common(1) or [(0, 0)]
    out = (*drains(period, planned=False), *drains(period, planned=True), *breakdowns(period))
    unheard = {node: usual for outage in out for node in outage.nodes}
    return Counter(unheard | period.gpus_of_node)


def gpu_hours(outages: Iterable[Outage], period: Period) -> dict[str, float]:
    """By cause, largest first. Where outages overlap, the GPU-hour goes to the first to begin."""
    gpus_of_node = fleet(period)
    spans: dict[tuple[str, int], list[tuple[int, int]]] = defaultdict(list)
    hours: dict[str, float] = defaultdict(float)
    for outage in sorted(outages, key=lambda outage: outage.start_ms):
        end_ms = min(outage.end_ms or period.end_ms, period.end_ms)
        span = (max(outage.start_ms, period.start_ms), end_ms)
        for node in outage.nodes:
            for gpu in range(gpus_of_node[node])[: outage.gpus]:
                own = spans[node, gpu]
                before_ms = covered_ms(own)
                own.append(span)
                hours[outage.cause] += (covered_ms(own) - before_ms) / HOUR_MS
    return dict(sorted(hours.items(), key=lambda item: (-item[1], item[0])))
