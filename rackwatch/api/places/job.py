"""Why a job was slow, or why it died."""

from collections.abc import Iterator
from typing import Any

from rackwatch.api.parameters import parse_time_ms
from rackwatch.api.places import figures
from rackwatch.api.places.cost import Delay, costs
from rackwatch.api.places.figures import Plot, short
from rackwatch.api.places.happenings import (
    MOST,
    blindness,
    in_order,
    incident_mark,
    reaches_all,
    without_evidence,
)
from rackwatch.api.places.lookup import Directory
from rackwatch.api.places.ranks import Ranks
from rackwatch.api.places.readings import Span
from rackwatch.control.incidents.causes import THROTTLING, stops_jobs
from rackwatch.core.accounts import Account, sentences
from rackwatch.core.clock import service_ms
from rackwatch.core.findings import Finding, split_advice
from rackwatch.core.incidents import Incident
from rackwatch.core.job_history import Job
from rackwatch.core.kinds import kind_of
from rackwatch.core.times import in_utc
from rackwatch.models.registry import resolve
from rackwatch.pipeline.store import MAX_PAGE, cards, incidents
from rackwatch.pipeline.store.database import DAY_MS, MINUTE_MS

_SLOWING = {"gpu.straggler", "gpu.power_brake", *THROTTLING}
_OWN_ERROR = "gpu.application_error"
_NOT_HARDWARE = (_OWN_ERROR, "node.repeat_offender")
_ENDS = {
    "running": "It is running",
    "completed": "It completed",
    "failed": "It failed",
    "node_failed": "The scheduler says that a node failed",
    "peer_failed": "The scheduler says that a node failed",
    "out_of_memory": "It ran out of memory",
    "timed_out": "It reached its time limit",
    "preempted": "It was preempted",
    "cancelled": "It was cancelled",
    "ended": "It has ended, and nobody has said how",
}
_DEATHS = ("failed", "node_failed", "peer_failed")
_FATAL_WITHIN_MS = 35 * MINUTE_MS  # A collective's usual timeouts are 10 and 30 minutes.
_LATE_MS = 5 * MINUTE_MS  # How long after a fault its incident may open.
_MOST_NAMED_NODES = 1000  # In one query.
_PLOTTED = ("power_w", "sm_clock_mhz", "sm_active_ratio", "temperature_c")


class JobStory:
    """A job, with the incidents that touched it while it ran there."""

    def __init__(self, directory: Directory, job: Job) -> None:
        self._directory, self._job, self._state = directory, job, job.state
        self._ranks = Ranks(directory, job, service_ms())
        self._is_cut = False
        touching = filter(self._is_not_inherited, self._touching())
        self.incidents = sorted(touching, key=lambda each: (_onset_ms(each), each.id))
        false_alarms = cards.judged_false(directory.database) if self.incidents else set()
        self._real = [each for each in self.incidents if each.id not in false_alarms]
        self._faults = list(filter(_is_of_hardware, self._real))
        self._delays = [delay for each in self._real for delay in self._delays_in(each)]
        self._costs = costs(directory, self._ranks, self._delays)

    def _touching(self) -> Iterator[Incident]:
        database, job, ranks = self._directory.database, self._job, self._ranks
        places = {self._directory.place_of(node) for node in ranks.nodes}
        plant = {name for place in places for name in (place.rack, place.cdu) if name}
        during: dict[str, Any] = {"start_ms": ranks.start_ms, "end_ms": ranks.end_ms + _LATE_MS}
        choices: list[dict[str, Any]] = [{"nodes": ranks.nodes}, {"targets": sorted(plant)}]
        if len(ranks.nodes) > _MOST_NAMED_NODES:
            choices = [{}]
        named = incidents.list_incidents(database, MAX_PAGE, job=job.id)
        near = [incidents.list_incidents(database, MAX_PAGE, **each, **during) for each in choices]
        self._is_cut = any(page.next for page in (named, *near))
        yield from named.items
        others = {each.id: each for page in near for each in page.items}
        for incident in named.items:
            others.pop(incident.id, None)
        for incident in others.values():
            spells = [s for d in (incident.target, *incident.members) for s in ranks.spells_of(d)]
            if incident.target in plant and reaches_all(incident):
                spells.append((ranks.start_ms, ranks.end_ms))
            start_ms, end_ms = _onset_ms(incident), incident.resolved_ms or ranks.end_ms
            if any(start_ms <= until_ms and end_ms > from_ms for from_ms, until_ms in spells):
                yield incident

    def _is_not_inherited(self, incident: Incident) -> bool:
        """The error of an earlier job's own code may stay open into this one's time."""
        ends_ms = (finding.at_ms for finding in incident.evidence)
        return incident.kind != _OWN_ERROR or max(ends_ms, default=0) >= self._ranks.start_ms

    def _delays_in(self, incident: Incident) -> Iterator[Delay]:
        ranks = self._ranks
        for finding in incident.evidence:
            is_hang = finding.kind == "job.hung" and self._is_about_it(finding)
            is_slow = finding.kind in _SLOWING and finding.target in ranks.spells
            if not is_hang and not (is_slow and (not finding.jobs or self._is_about_it(finding))):
                continue
            end_ms = finding.ended_ms or incident.resolved_ms or ranks.end_ms
            if is_hang and end_ms < ranks.end_ms:  # It ended some time after the job worked again.
                settings = resolve(self._directory.topology.rule_layers(finding.place))["job.hung"]
                end_ms -= round(1000 * getattr(settings, "clear_s"))  # noqa: B009
            start_ms, end_ms = max(_since_ms(finding), ranks.start_ms), min(end_ms, ranks.end_ms)
            if start_ms < end_ms:
                yield Delay(finding, start_ms, end_ms)

    def _is_about_it(self, finding: Finding) -> bool:
        """A finding may know the job by its name on a node, from before the scheduler listed it."""
        aliases = (alias for _, run in self._job.runs for alias in run.aliases)
        return not {finding.target, *finding.jobs}.isdisjoint((self._job.id, *aliases))

    @property
    def _worst(self) -> Delay | None:
        """The longest hang, or else the slowdown that the others are known to have waited for."""
        hours = {each.delay.finding.key: each.gpu_hours or 0 for each in self._costs}
        return max(
            (
                d
                for d in self._delays
                if d.is_hang or d.finding.kind == "gpu.straggler" or hours.get(d.finding.key)
            ),
            key=lambda d: (d.is_hang, hours.get(d.finding.key, 0), d.end_ms - d.start_ms),
            default=None,
        )

    @property
    def _fatal(self) -> Incident | None:
        """The first failure of a part or a node that came shortly before the job's end."""
        if self._state not in (*_DEATHS, "ended"):
            return None
        hung_ms = [each.start_ms for each in self._delays if each.is_hang]
        earliest_ms = min([self._ranks.end_ms, *hung_ms[-1:]]) - _FATAL_WITHIN_MS
        for incident in (each for each in self._real if _onset_ms(each) >= earliest_ms):
            # An agent that stops is no reason for a job to end, unless it is still stopped then.
            is_down = (incident.resolved_ms or self._ranks.end_ms) >= self._ranks.end_ms
            is_dead = incident.kind == "node.silent" and is_down and self._state != "ended"
            is_broken = _is_of_hardware(incident) and any(map(stops_jobs, incident.evidence))
            if is_dead or is_broken:
                return incident
        return None

    @property
    def _waited_for(self) -> str | None:
        if not (worst := self._worst):
            return None
        if not worst.is_hang:
            return worst.finding.target
        return str(worst.finding.evidence.get("stands_out", "")) or None

    def to_dict(self) -> dict[str, Any]:
        ranks = self._ranks
        grave, slight = ranks.unseen()
        grave += (_as_a_gap(each) for each in self._real[:MOST] if kind_of(each.kind).blinds)
        grave += blindness(self._directory.service)
        if self._is_cut:
            grave.append(f"Only the newest {MAX_PAGE:,} incidents of its time were looked at.")
        hardware = self._hardware(is_seen=not grave)
        known = [each.gpu_hours for each in self._costs if each.gpu_hours is not None]
        held = ranks.gpu_hours(ranks.start_ms, ranks.end_ms)
        return {
            "answer": self._answer(hardware).to_dict(),
            "hardware": hardware,
            "waited_for": self._waited_for,
            "gpu_count": len(ranks.spells) if ranks.is_counted else None,
            "gpu_hours": short(held) if ranks.is_counted else None,
            "gpu_hours_lost": float(f"{sum(known):.2g}") if known else None,
            "cost_method": list(dict.fromkeys(self._methods())),
            "unseen": grave + slight,
            "incidents": list(map(without_evidence, self.incidents[:MOST])),
            "truncated": len(self.incidents) > MOST,
        }

    def _hardware(self, is_seen: bool) -> str:
        if any(each.severity == "critical" for each in self._faults):
            return "faulty"
        if self._faults or self._fatal or self._state in ("node_failed", "peer_failed"):
            return "suspect"
        return "fine" if is_seen else "unknown"

    def _methods(self) -> Iterator[str]:
        yield from (each.method for each in self._costs)
        if self._fatal:
            yield "The work since its last checkpoint is not counted: checkpoints are not seen."

    def _answer(self, hardware: str) -> Account:
        state, worst, fatal = self._state, self._worst, self._fatal
        own = [
            f"{_seen(e)}, which points to its own code" for e in self._real if e.kind == _OWN_ERROR
        ]
        end = sentences(*own[-1:], _ENDS[state])
        verdict = {
            "fine": "its hardware was fine",
            "unknown": "no fault was found, but its hardware was not fully seen",
        }.get(hardware, "")
        if fatal:
            lead = "It ended after" if state == "ended" else "It most likely died of"
            return Account(
                "critical", f"{lead} this: {_title(fatal)}", sentences(_seen(fatal), end)
            )
        if worst:
            lead = "It hung" if worst.is_hang else "It was slowed"
            headline = f"{lead}, waiting for {odd}" if (odd := self._waited_for) else lead
            seen = split_advice(worst.finding.summary)[0]
            under = [
                f"under it: {_title(each)}"
                for each in self._faults[:1]
                if each.kind != "gpu.straggler"
            ]
            return Account("warning", headline, sentences(seen, *under, verdict, end))
        if self._faults:
            first = max(self._faults, key=lambda each: each.severity == "critical")
            more = f", and {len(self._faults) - 1:,} more" if self._faults[1:] else ""
            doubt = "nothing shows that this slowed or stopped it"
            if any(map(stops_jobs, first.evidence)) and state not in ("completed", "running"):
                doubt = "that may be why it did not complete"
            detail = sentences(_seen(first), "" if state == "running" else doubt, end)
            return Account(first.severity, f"A fault touched it: {_title(first)}{more}", detail)
        if not verdict:
            return Account("warning", _ENDS[state], sentences("no fault was found", *own[-1:]))
        advice = (
            "look at the job's own logs"
            if state in ("failed", "out_of_memory") and hardware == "fine"
            else ""
        )
        headline = sentences(verdict).rstrip(".")
        return Account("ok" if hardware == "fine" else "info", headline, sentences(end, advice))

    def span(self, start_ms: int | None, end_ms: int | None) -> Span:
        """Its whole run, unless told otherwise."""
        if start_ms is None:
            return Span.asked(
                self._ranks.start_ms, self._ranks.end_ms if end_ms is None else end_ms
            )
        return Span.asked(start_ms, end_ms)

    def plotted(self, span: Span) -> dict[str, Any]:
        timeline = in_order(map(incident_mark, self.incidents[:MOST]))
        return {
            **span.to_dict(),
            "timeline": timeline,
            "plots": list(filter(None, self._plots(span))),
        }

    def _odd_rank(self) -> str | None:
        worst, odd = self._worst, []
        if worst and self._waited_for:
            odd.append(str(worst.finding.evidence.get("gpu", worst.finding.target)))
        odd += (each.target for each in (self._fatal, *self._faults) if each)
        return next((each for each in odd if each in self._ranks.spells), None)

    def _plots(self, span: Span) -> Iterator[Plot | None]:
        ranks, odd = self._ranks, self._odd_rank()
        count = 256 if span.end_ms - span.start_ms <= 2 * DAY_MS else 64
        reader = self._directory.reader(ranks.near(odd, count))
        for metric, whole in reader.grids("gpu", _PLOTTED, span).items():
            rank = whole.only(lambda gpu: gpu == odd)
            rest = whole.only(lambda gpu: gpu != odd and gpu in ranks.spells)
            statistic = "max" if metric == "temperature_c" else "mean"
            own, values = (ranks.own(each, getattr(each, statistic)) for each in (rank, rest))
            total = len(ranks.spells) - bool(odd)
            some = f"{len(values):,} of " if len(values) < total else ""
            noun = "rank" if ranks.is_counted else "GPU"
            label = f"{some}{total:,} {'other ' * bool(odd)}{noun}{'s' * (total != 1)}"
            lines = dict(zip(rank.devices, own, strict=True))
            band = figures.band(values, values, values, label)
            yield figures.plot("gpu", metric, whole.span, statistic, lines, band)


def _as_a_gap(incident: Incident) -> str:
    """A summary is in the present tense, and tells what to do."""
    if incident.resolved_ms is None:
        return incident.summary
    span = f"from {in_utc(incident.began_ms)} to {in_utc(incident.resolved_ms)}"
    return f"{kind_of(incident.kind).title} on {incident.target}, {span}."


def _is_of_hardware(incident: Incident) -> bool:
    kind = kind_of(incident.kind)
    is_fault = kind.in_report and not kind.blinds and incident.severity != "info"
    return is_fault and incident.kind not in _NOT_HARDWARE


def _since_ms(finding: Finding) -> int:
    """When its trouble began, by the clock under which readings are stored."""
    since, quiet_s = finding.evidence.get("since"), finding.evidence.get("quiet_s", 0)
    since_ms = parse_time_ms(str(since)) if since else finding.at_ms
    return min(since_ms, finding.at_ms - round(1000 * float(quiet_s)))


def _onset_ms(incident: Incident) -> int:
    """A finding's own time counts only if it is near, since its clock may be wrong."""
    near = (f for f in incident.evidence if abs(f.at_ms - incident.seen_ms) <= _LATE_MS)
    return min([incident.seen_ms, *map(_since_ms, near)])


def _title(incident: Incident) -> str:
    return f"{kind_of(incident.kind).title} on {incident.target}"


def _seen(incident: Incident) -> str:
    return split_advice(incident.summary)[0]
