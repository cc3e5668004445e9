"""The report as tables, each with its definition. Every format shows these same tables."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from statistics import mean, median
from typing import Any

from rackwatch.core import accounts
from rackwatch.core.holds import Hold
from rackwatch.core.incidents import Incident
from rackwatch.core.kinds import kind_of
from rackwatch.core.times import to_iso
from rackwatch.pipeline.store.database import HOUR_MS
from rackwatch.pipeline.store.reliability import Period
from rackwatch.traces.reliability import availability, incidents, outages, repairs
from rackwatch.traces.reliability.gpu_time import Fleet, GpuTime
from rackwatch.traces.sections import Cell, ratio, section

VERSION = 1

Json = dict[str, Any]

_WORST = 20  # Rows of jobs and of rules.


def summarise(period: Period) -> Json:
    fleet = Fleet(period)
    time = fleet.share_out([*outages.drains(period, planned=False), *outages.breakdowns(period)])
    # Without readings, a count of no incidents says nothing of the hardware.
    blind = None if time.watched_ms or period.incidents else availability.NOTHING_HEARD
    return {
        "version": VERSION,
        "start": to_iso(period.start_ms),
        "end": to_iso(period.end_ms),
        "sections": [
            *availability.sections(period, time),
            _failures(period, time, blind),
            incidents.totals(period, blind),
            *repairs.sections(period),
            _jobs(period, blind),
            _open_holds(period),
            _planned(period, fleet),
            _rules(period, blind),
            incidents.listing(period, blind),
        ],
        "places": _places(period, time),
    }


def _places(period: Period, time: GpuTime) -> dict[str, str]:
    """Whether each place that the tables may name is a node or a rack, for a page to link to."""
    places = {node: "node" for node, hours in time.unheard_h.items() if hours}
    for incident in incidents.listed(period):
        places |= {incident.place.node: "node", incident.place.rack: "rack"}
    places |= {hold.target: hold.scope for hold, _ in period.holds if hold.state != "ended"}
    return {name: scope for name, scope in places.items() if name}


def _faults(period: Period) -> list[Incident]:
    return [
        each
        for each in period.incidents
        if not each.shadow
        and each.severity != "info"
        and kind_of(each.kind).in_report
        and period.verdicts.get(each.id, True)
    ]


def _failures(period: Period, time: GpuTime, blind: str | None) -> Json:
    def ended_h(spans: Iterable[tuple[int, int | None]]) -> list[float]:
        return [(end - start) / HOUR_MS for start, end in spans if end and end <= period.end_ms]

    critical = [each for each in _faults(period) if each.severity == "critical"]
    count = sum(each.opened_ms >= period.start_ms for each in critical)
    cleared_h = ended_h((each.opened_ms, each.resolved_ms) for each in critical)
    drains = outages.drains(period, planned=False)
    repaired_h = ended_h((each.start_ms, each.end_ms) for each in drains)
    return section(
        "failures",
        "Failures and repairs",
        "A failure is a critical incident that opened in the period and was not judged a false "
        "alarm; it clears when it resolves. The time between failures leaves unknown time out. A "
        "repair runs from a real drain to the end of its hold. Only clearings and repairs that "
        "ended in the period count.",
        "figure value",
        {
            "failures": None if blind else count,
            "hours_between_failures": ratio(time.watched_ms / HOUR_MS, count) or None,
            "gpu_hours_between_failures": ratio(time.known_h, count) if time.watched_ms else None,
            "mean_hours_to_clear": mean(cleared_h) if cleared_h else None,
            "repairs": len(repaired_h),
            "mean_hours_to_repair": mean(repaired_h) if repaired_h else None,
            "median_hours_to_repair": median(repaired_h) if repaired_h else None,
        }.items(),
        blind,
    )


def _jobs(period: Period, blind: str | None) -> Json:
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

    rows = [row("(all)", len(met), [*everything.values()]), *(row(j, 1, met[j]) for j in worst)]
    note = blind if met or period.knows_jobs else "Not measured: no source has named a job."
    return section(
        "jobs",
        "Jobs affected",
        "Jobs that were running on the hardware of a warning or critical incident that opened in "
        f"the period, false alarms apart: all together, and then the {_WORST} worst hit.",
        "job jobs incidents critical kinds",
        [["(all)", None, None, None, ""]] if note else rows,
        note,
    )


def _open_holds(period: Period) -> Json:
    def row(hold: Hold) -> list[Cell]:
        account, hours = accounts.of_hold(hold), (period.now_ms - hold.opened_ms) / HOUR_MS
        facts: list[Cell] = [
            hold.target,
            hold.state,
            outages.cause_of(hold),
            len(hold.nodes),
            hours,
        ]
        return [*facts, accounts.sentences(account.headline, account.detail), account.waits_for]

    return section(
        "holds",
        "Open holds",
        "Holds that opened before the period ended and are still open, oldest first. Each is "
        "given as it stands now, whatever the period.",
        "target state cause nodes hours_open detail waits_for",
        (row(hold) for hold, _ in period.holds if hold.state != "ended"),
    )


def _planned(period: Period, fleet: Fleet) -> Json:
    planned = list(outages.drains(period, planned=True))
    counts, hours = Counter(each.cause for each in planned), fleet.share_out(planned).lost_h
    return section(
        "planned",
        "Only planned, in observe mode",
        "Drains that auto mode would have made, and the GPU-hours until they would have been "
        "healthy again. None of this happened, and it is in no other figure.",
        "cause drains gpu_hours",
        (
            [each, counts[each], hours[each]]
            for each in sorted(counts, key=lambda c: (-hours[c], c))
        ),
    )


def _rules(period: Period, blind: str | None) -> Json:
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
                ratio(100 * n[False], n[False] + n[True]),
            ]
            for rule, n in noisiest[:_WORST]
        ),
        blind,
    )
