"""Judges one event. A finding says how long it lasts, and only repeats are remembered."""

from collections.abc import Iterator
from dataclasses import replace
from typing import cast

from rackwatch.core.devices import owner_of
from rackwatch.core.findings import DetectorOutput, Finding, Place, Renewal
from rackwatch.core.records import Event
from rackwatch.core.settings.site import Site
from rackwatch.models.engine.scopes import Scopes
from rackwatch.models.engine.state import State
from rackwatch.models.registry import all_rules
from rackwatch.models.rule import EventRule, EventSettings, SiteEventRule
from rackwatch.models.rule_failures import RuleFailures
from rackwatch.models.xid_catalogue import Diagnosis

_MAX_TEXT_LENGTH = 500

_Rule = EventRule | SiteEventRule


def judge(
    event: Event, state: State, scopes: Scopes, failures: RuleFailures
) -> list[DetectorOutput]:
    identities = state.identities
    event = replace(event, device=identities.usual_name(event.device))
    if event.code == "node.boot":
        state.repeats.note_boot(event.device, event.time_ms)
        return [Renewal(event.time_ms, event.device)]
    if event.code == "gpu.reset":
        from_gauge = event.details.get("inferred_from") == "xid_gauge"
        return [Renewal(event.time_ms, event.device, "zeroed" if from_gauge else "reset")]
    place = scopes.place(event.device, "gpu", identities)
    settings = scopes.settings[scopes.of(place)]
    outputs: list[DetectorOutput] = []
    for rule in all_rules().values():
        own = cast(EventSettings, settings[rule.name])
        if own.mode != "off" and isinstance(rule, _Rule):
            findings = _apply(rule, own, event, place, state, scopes.topology.site)
            outputs += failures.guard(rule.name, findings, [event.time_ms // 1000])
    return outputs


def _apply(
    rule: _Rule, own: EventSettings, event: Event, place: Place, state: State, site: Site
) -> Iterator[Finding]:
    card = state.identities.cards.get(event.device)
    if isinstance(rule, EventRule):
        found = rule.diagnose(event)
    else:
        found = rule.diagnose(event, site, bool(card) or "/gpu" in event.device)
    if not found:
        return
    facts = {"line": event.text[:_MAX_TEXT_LENGTH], **event.details}
    facts |= {"uuid": card.uuid, "serial": card.serial} if card else {}
    for diagnosis in _with_repeats(found, event, state):
        signal = f"{event.code}.{diagnosis.variant}" if diagnosis.variant else event.code
        chosen = own.severities.get(signal) or own.severities.get(event.code) or own.severity
        # A disk or a DIMM is no target of its own: its faults are the node's.
        target = owner_of(event.device) if diagnosis.kind.startswith("node.") else event.device
        advice = diagnosis.advice[:1].lower() + diagnosis.advice[1:]
        yield Finding(
            at_ms=event.time_ms,
            rule=rule.name,
            signal=signal,
            target=target,
            place=place,
            kind=diagnosis.kind,
            severity=chosen or diagnosis.severity,
            summary=f"{target} reported {diagnosis.meaning}; {advice}.",
            evidence={name: fact for name, fact in facts.items() if fact},
            lasts_s=None if diagnosis.severity == "critical" else diagnosis.lasts_s or own.clear_s,
            until_renewed=True,
            consequence=diagnosis.consequence,
            rung=diagnosis.rung,
            shadow=own.mode == "shadow",
        )


def _with_repeats(diagnosis: Diagnosis, event: Event, state: State) -> Iterator[Diagnosis]:
    """What the event means by itself, and what it means after those before it."""
    escalation = diagnosis.escalation
    if not (escalation and escalation.quiet_until_then):
        yield diagnosis
    if not escalation:
        return
    if escalation.across_jobs:
        jobs = state.identities.jobs_on(event.device, [owner_of(event.device)], event.time_ms)
        escalation = replace(escalation, witness=" ".join(jobs) or escalation.witness)
    if state.repeats.count(event.code, event.device, event.time_ms, escalation) >= escalation.times:
        yield escalation.becomes
