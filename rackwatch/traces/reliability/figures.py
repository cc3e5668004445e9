"""The report as tables, each with its definition. Every format shows these same tables."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from statistics import mean, median
from typing import Any

from rackwatch.core.incidents import Incident
from rackwatch.core.kinds import kind_of
from rackwatch.core.times import to_iso
from rackwatch.pipeline.store.database import HOUR_MS
from rackwatch.pipeline.store.reliability import Period
from rackwatch.traces.reliability import outages, repairs
from rackwatch.traces.sections import Cell, section

VERSION = 1

Json = dict[str, Any]

_WORST = 20  # Rows of jobs and of rules.


def summarise(period: Period) -> Json:
    real = [*outages.drains(period, planned=False), *outages.breakdowns(period)]
    lost = outages.gpu_hours(real, period)
    return {
        "version": VERSION,
        "start": to_iso(period.start_ms),
        "end": to_iso(period.end_ms),
        "sections": [
            _availability(period, sum(lost.values())),
            _lost(lost),
            _throttled(period),
            _failures(period),
            *repairs.sections(period),
            _jobs(period),
            _open_holds(period),
            _planned(period),
            _rules(period),
        ],
    }


def _hours(period: Period) -> float:
    return (period.end_ms - period.start_ms) / HOUR_MS


def _ratio(part: float, whole: float) -> float | None:
    return part / whole if whole else None


def _faults(period: Period) -> list[Incident]:
    return [
        each
        for each in period.incidents
        if not each.shadow
        and each.severity != "info"
        and kind_of(each.kind).in_report
        and period.verdicts.get(each.id, True)
    ]


def _availability(period: Period, lost: float) -> Json:
    gpus = outages.fleet(period).total()
    whole = gpus * _hours(period)
    return section(
        "availability",
        "Availability",
        "The share of the fleet's GPU-hours that were not lost. The fleet is every GPU that "
        "reported, or was out, at any time in the period.",
        "figure value",
        {
            "availability_pct": _ratio(100 * (whole - lost), whole),
            "gpus": gpus,
            "gpu_hours": whole,
            "gpu_hours_lost": lost,
        }.items(),
    )


def _lost(lost: dict[str, float]) -> Json:
    return section(
        "lost",
        "GPU-hours lost",
        "What really happened: the scheduler had the node drained for Rackwatch, the GPU was "
        "lost, or the node was silent. Each GPU-hour counts once, for the cause that began first.",
        "cause gpu_hours",
        ((cause, hours) for cause, hours in lost.items() if hours),
    )


def _throttled(period: Period) -> Json:
    return section(
        "throttled",
        "GPU-hours throttled",
        "Time with a slowdown flag set, power capping apart. These GPUs still ran, so it does "
        "not count against availability.",
        "cause gpu_hours",
        ((cause, hours) for cause, hours in period.throttled_gpu_hours.items() if hours),
    )


def _failures(period: Period) -> Json:
    def ended_h(spans: Iterable[tuple[int, int | None]]) -> list[float]:
        return [(end - start) / HOUR_MS for start, end in spans if end and end <= period.end_ms]

    critical = [each for each in _faults(period) if each.severity == "critical"]
    count = sum(each.opened_ms >= period.start_ms for each in critical)
    cleared_h = ended_h((each.opened_ms, each.resolved_ms) for each in critical)
    drains = outages.drains(period, planned=False)
    repaired_h = ended_h((each.start_ms, each.end_ms) for each in drains)
    gpu_hours = outages.fleet(period).total() * _hours(period)
    return section(
        "failures",
        "Failures and repairs",
        "A failure is a critical incident that opened in the period and was not judged a false "
        "alarm; it clears when it resolves. A repair runs from a real drain to the end of its "
        "hold. Only clearings and repairs that ended in the period count.",
        "figure value",
        {
            "failures": count,
            "hours_between_failures": _ratio(_hours(period), count),
            "gpu_hours_between_failures": _ratio(gpu_hours, count) or None,
            "mean_hours_to_clear": mean(cleared_h) if cleared_h else None,
            "repairs": len(repaired_h),
            "mean_hours_to_repair": mean(repaired_h) if repaired_h else None,
            "median_hours_to_repair": median(repaired_h) if repaired_h else None,
        }.items(),
    )


def _jobs(period: Period) -> Json:
    met: dict[str, list[Incident]] = defaultdict(list)
    for incident in _faults(period):
        for job in incident.jobs if incident.opened_ms >= period.start_ms else ():
            met[job].append(incident)
    critical = {job: sum(i.severity == "critical" for i in own) for job, own in met.items()}
    worst = sorted(met, key=lambda job: (-critical[job], -len(met[job]), job))[:_WORST]
    everything = {incident.id: incident for own in met.values() for incident in own}

    def row(name: str, jobs: int, own: Sequence[Incident]) -> list[Cell]:
        kinds = " ".join(sorted({each.kind for each in own}))
        return [name, jobs, len(own), sum(each.severity == "critical" for each in own), kinds]

    return section(
        "jobs",
        "Jobs affected",
        "Jobs that were running on the hardware of a warning or critical incident that opened in "
        f"the period, false alarms apart: all together, and then the {_WORST} worst hit.",
        "job jobs incidents critical kinds",
        [row("(all)", len(met), [*everything.values()]), *(row(job, 1, met[job]) for job in worst)],
    )


def _open_holds(period: Period) -> Json:
    return section(
        "holds",
        "Open holds",
        "As they stand now, oldest first. Only held and releasing nodes are out of service: "
        "draining is not yet confirmed, waiting is blocked, and planned is observe mode.",
        "target state cause nodes hours_open detail",
        (
            [
                hold.target,
                hold.state,
                outages.cause_of(hold),
                len(hold.nodes),
                (period.end_ms - hold.opened_ms) / HOUR_MS,
                hold.detail,
            ]
            for hold, _ in period.holds
            if hold.state != "ended"
        ),
    )


def _planned(period: Period) -> Json:
    planned = list(outages.drains(period, planned=True))
    counts = Counter(each.cause for each in planned)
    return section(
        "planned",
        "Only planned, in observe mode",
        "Drains that auto mode would have made, and the GPU-hours until they would have been "
        "healthy again. None of this happened, and it is in no other figure.",
        "cause drains gpu_hours",
        ([cause, counts[cause], h] for cause, h in outages.gpu_hours(planned, period).items()),
    )


def _rules(period: Period) -> Json:
    verdicts: dict[str, Counter[bool | None]] = defaultdict(Counter)
    for incident in period.incidents:
        if incident.opened_ms >= period.start_ms:
            for rule in {each.rule + " (shadow)" * incident.shadow for each in incident.evidence}:
                verdicts[rule][period.verdicts.get(incident.id)] += 1
    noisiest = sorted(verdicts.items(), key=lambda r: (-r[1][False], -r[1].total(), r[0]))
    return section(
        "rules",
        "Noisiest rules",
        "Incidents opened in the period with evidence from each rule, by operators' latest "
        f"verdicts: the {_WORST} with the most false alarms. The share is of those with a verdict.",
        "rule incidents false real unjudged false_pct",
        (
            [
                rule,
                n.total(),
                n[False],
                n[True],
                n[None],
                _ratio(100 * n[False], n[False] + n[True]),
            ]
            for rule, n in noisiest[:_WORST]
        ),
    )
