"""What an incident says, given its cause and the findings filed under it."""

from collections.abc import Sequence
from dataclasses import replace

from rackwatch.control.incidents.causes import THROTTLING, Cause, Scope, own_cause, precedence
from rackwatch.core.findings import (
    Finding,
    Place,
    Severity,
    severity_rank,
    split_advice,
    stable_id,
    with_advice,
)
from rackwatch.core.hostlist import natural_order
from rackwatch.core.incidents import Incident
from rackwatch.core.kinds import kind_of

MAX_EVIDENCE = 20


def describe(
    before: Incident | None, cause: Cause, findings: Sequence[Finding], now_ms: int
) -> Incident:
    """An incident only escalates: it keeps its worst severity, its members and its evidence."""
    known = {finding.key: finding for finding in before.evidence} if before else {}
    for finding in findings:
        if finding.key not in known or precedence(finding) > precedence(known[finding.key]):
            known[finding.key] = finding
    recovered_ms = _recovered_ms(before, cause, findings, now_ms)
    ranked = sorted(known.values(), key=lambda f: _standing(f, cause), reverse=True)
    lead = next(each for each in ranked if each.target not in recovered_ms)
    members = {finding.target for finding in findings if kind_of(finding.kind).reach != "job"}
    members.update(before.members if before else ())
    members.discard(cause.target)
    incident = before or Incident(
        id=stable_id(cause.key, lead.id, now_ms),
        kind="",
        severity="info",
        target=cause.target,
        place=_place(cause, lead.place),
        summary="",
        opened_ms=now_ms,
        cause=cause.key,
        shadow=lead.shadow,
    )
    return replace(
        incident,
        kind="telemetry.fault" if cause.scope == Scope.SITE else lead.kind,
        severity=max(incident.severity, _severity(cause, findings), key=severity_rank),
        summary=_summary(cause, lead, len(members - {lead.target, *recovered_ms})),
        members=tuple(sorted(members, key=natural_order)),
        jobs=tuple(sorted({*incident.jobs, *(job for each in findings for job in each.jobs)})),
        evidence=tuple(ranked[:MAX_EVIDENCE]),
        recovered_ms=recovered_ms,
    )


def _recovered_ms(
    before: Incident | None, cause: Cause, findings: Sequence[Finding], now_ms: int
) -> dict[str, int]:
    """Failed parts and silent nodes come back one by one. Symptoms only come and go."""
    if not before or cause.family not in ("hardware", "node.silent"):
        return {}
    if cause.scope not in (Scope.NODE_CROWD, Scope.RACK_CROWD):
        return {}
    failing = {finding.target for finding in findings}
    recovered = (each for each in before.members if each not in failing)
    return {each: before.recovered_ms.get(each, now_ms) for each in recovered}


def _standing(finding: Finding, cause: Cause) -> tuple[bool, int, tuple[float, ...]]:
    """The cause's own findings come before its symptoms, and a rack's before a GPU's."""
    own = own_cause(finding)
    return own == cause, own.scope, precedence(finding)


def _place(cause: Cause, place: Place) -> Place:
    if cause.scope == Scope.SITE:
        return Place()
    if cause.scope == Scope.CDU:
        return Place(cdu=place.cdu)
    if cause.scope == Scope.SWITCH:
        return Place(switch=place.switch)
    return replace(place, node="", switch="") if cause.scope >= Scope.RACK_CROWD else place


def is_grave(finding: Finding, cause: Cause) -> bool:
    """Critical in itself, or throttling that the coolant has caused."""
    cooling = cause.family in ("cooling", "leak")
    return finding.severity == "critical" or (cooling and finding.kind in THROTTLING)


def _severity(cause: Cause, findings: Sequence[Finding]) -> Severity:
    if cause.scope == Scope.SITE or any(is_grave(finding, cause) for finding in findings):
        return "critical"
    return max((finding.severity for finding in findings), key=severity_rank)


def _summary(cause: Cause, lead: Finding, others: int) -> str:
    if cause.scope == Scope.SITE:
        return (
            f"{others + 1} sources have fallen silent together, so Rackwatch is blind to them; "
            "check the network and the pipeline before the nodes."
        )
    if own_cause(lead) != cause and others:
        return f"{others + 1} devices under {cause.target} share one trouble: {lead.summary}"
    seen, advice = split_advice(lead.summary)
    if others and advice:
        devices = f"{others} other device{'s' * (others > 1)}"
        return with_advice(f"{seen}, which explains symptoms on {devices}", advice)
    return lead.summary
