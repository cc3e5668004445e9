"""Judges one event. There is no state: a finding says how long it lasts."""

from collections.abc import Iterator, Mapping
from typing import cast

from rackwatch.core.findings import DetectorOutput, Finding, Place, Renewal
from rackwatch.core.records import Event, Gpu
from rackwatch.models.registry import all_rules
from rackwatch.models.rule import EventRule, EventSettings, RuleSettings
from rackwatch.models.rule_failures import RuleFailures

_MAX_TEXT_LENGTH = 500


def judge(
    event: Event,
    device: str,
    place: Place,
    settings: Mapping[str, RuleSettings],
    card: Gpu | None,
    failures: RuleFailures,
) -> list[DetectorOutput]:
    if event.code == "node.boot":
        return [Renewal(event.time_ms, device)]
    if event.code == "gpu.reset":
        from_gauge = event.details.get("inferred_from") == "xid_gauge"
        return [Renewal(event.time_ms, device, "zeroed" if from_gauge else "reset")]
    outputs: list[DetectorOutput] = []
    for rule in all_rules().values():
        own = cast(EventSettings, settings[rule.name])
        if own.mode != "off" and isinstance(rule, EventRule):
            findings = _apply(rule, own, event, device, place, card)
            outputs += failures.guard(rule.name, findings, [event.time_ms // 1000])
    return outputs


def _apply(
    rule: EventRule, own: EventSettings, event: Event, device: str, place: Place, card: Gpu | None
) -> Iterator[Finding]:
    if not (diagnosis := rule.diagnose(event)):
        return
    needs_reset = diagnosis.severity == "critical"
    advice = diagnosis.advice[:1].lower() + diagnosis.advice[1:]
    facts = {"line": event.text[:_MAX_TEXT_LENGTH], **event.details}
    facts |= {"uuid": card.uuid, "serial": card.serial} if card else {}
    yield Finding(
        at_ms=event.time_ms,
        rule=rule.name,
        signal=event.code,
        target=device,
        place=place,
        kind=diagnosis.kind,
        severity=own.severities.get(event.code) or own.severity or diagnosis.severity,
        summary=f"{device} reported {diagnosis.meaning}; {advice}.",
        evidence={name: fact for name, fact in facts.items() if fact},
        lasts_s=None if needs_reset else own.clear_s,
        until_renewed=True,
        consequence=diagnosis.consequence,
        shadow=own.mode == "shadow",
    )
