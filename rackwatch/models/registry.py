"""The rules in use, and the check of their settings in a site file."""

from collections.abc import Iterator, Sequence
from functools import cache
from importlib.metadata import entry_points
from pathlib import Path

from rackwatch.core.errors import InputError
from rackwatch.core.settings.base import load, parse, unknown
from rackwatch.core.settings.site import RuleOverrides, Site
from rackwatch.core.settings.site_rules import SiteRules
from rackwatch.models.rule import Rule, RuleSettings
from rackwatch.models.rules import (
    anomaly,
    cold_plate,
    collapse,
    coolant,
    driver,
    fabric,
    host,
    hung_job,
    hydraulics,
    inventory,
    kernel,
    leak_detectors,
    links,
    memory,
    overheating,
    power,
    presence,
    straggler,
    telemetry,
    throttling,
    worsening,
)
from rackwatch.models.rules.site import own_rule
from rackwatch.models.trends import bad_cards, drift, offenders

# Rules run in this order, and it matters. One that finds a fault in the plant sets `window.faulty`,
# which stops the baselines of the rules after it from learning that fault as normal. So the fixed
# limits in `coolant` come before the rules that learn a loop: `hydraulics` and `anomaly`.
_BUILT_IN: tuple[Rule, ...] = (
    *throttling.RULES,
    *overheating.RULES,
    *driver.RULES,
    *memory.RULES,
    *links.RULES,
    *fabric.RULES,
    *kernel.RULES,
    *host.RULES,
    *coolant.RULES,
    *cold_plate.RULES,
    *straggler.RULES,
    *hung_job.RULES,
    *collapse.RULES,
    *worsening.RULES,
    *hydraulics.RULES,
    *anomaly.RULES,
    *power.RULES,
    *presence.RULES,
    *inventory.RULES,
    *telemetry.RULES,
    *leak_detectors.RULES,
    *offenders.RULES,
    *bad_cards.RULES,
    *drift.RULES,
)
BUILT_IN_NAMES = frozenset(rule.name for rule in _BUILT_IN)


@cache
def all_rules() -> dict[str, Rule]:
    """Ours, and any that an installed package offers under `rackwatch.rules`."""
    offered = (entry.load() for entry in entry_points(group="rackwatch.rules"))
    return {rule.name: rule for rule in (*_BUILT_IN, *offered)}


def rules_with(site_rules: SiteRules) -> dict[str, Rule]:
    """All the rules, and then a site's own."""
    return all_rules() | {entry.name: own_rule(entry) for entry in site_rules}


def resolve(layers: Sequence[RuleOverrides], site_rules: SiteRules = ()) -> dict[str, RuleSettings]:
    """Every rule's settings, where a later layer overrides an earlier one."""
    return {
        name: parse(rule.settings, {k: v for each in layers for k, v in each.get(name, {}).items()})
        for name, rule in rules_with(site_rules).items()
    }


def _problems(site: Site) -> Iterator[str]:
    rules = rules_with(site.site_rules)
    for i, entry in enumerate(site.site_rules):
        if entry.name in all_rules():
            yield f"site_rules[{i}].name: an installed package already has a rule {entry.name!r}"
    sections = {"rules": site.rules}
    sections |= {f"profiles.{name}.rules": each.rules for name, each in site.profiles.items()}
    for heading in ("racks", "cdus", "nodes"):
        listed = enumerate(getattr(site, heading))
        sections |= {f"{heading}[{i}].rules": each.rules for i, each in listed}
    for place, overrides in sections.items():
        for name, given in overrides.items():
            if name not in rules:
                yield f"{place}: {unknown('rule', name, rules)}"
                continue
            try:
                parse(rules[name].settings, given, (place, name))
            except InputError as error:
                yield from str(error).splitlines()


def check_rules(site: Site, origin: str) -> Site:
    if problems := list(_problems(site)):
        raise InputError("\n".join(f"{origin}: {problem}" for problem in problems))
    return site


def load_site(path: Path | None) -> Site:
    return Site() if path is None else check_rules(load(Site, path), str(path))
