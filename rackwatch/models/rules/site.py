"""Makes each entry of `site_rules` into a rule like any other."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from typing import Any

import numpy as np
from pydantic import create_model

from rackwatch.core.aliases import aliases
from rackwatch.core.catalogue import CATALOGUE
from rackwatch.core.devices import DEVICE_KINDS
from rackwatch.core.settings.site_rules import SiteRule
from rackwatch.models.engine.window import Window
from rackwatch.models.limits import beyond
from rackwatch.models.rule import Condition, HoldSettings, SampleRule

MAX_SERIES = 256  # Each costs a grid, and a label such as a process id makes them without end.

_LEAST_PEERS = 3  # Of two, nothing says which is the odd one.
_PEER_LASTS_S = 300  # Peers are read at different moments, so a reading stands until its next.
_COUNTERS = {
    m.name for each in CATALOGUE.values() for m in each.values() if m.behaviour == "counter"
}
# What goes with each test, beside its limit.
_COMPANIONS = {"above": ("margin",), "below": ("margin",), "rising": ("within_s",), "apart": ()}


class _Settings(HoldSettings):
    """What a place may change in any of a site's rules. Each adds the limits that it has."""

    drain: bool = False

    @property
    def drains(self) -> bool:
        return self.drain


@dataclass(frozen=True, slots=True)
class OwnRule(SampleRule):
    """A rule from the site file. It watches the series that its entry selects."""

    entry: SiteRule

    def may_find(self, signal: str) -> bool:
        """False for the signal of a metric or a test that it had before the site file changed."""
        kind, _, rest = signal.partition(" ")
        series, _, test = rest.rpartition(" ")
        return test in self.entry.tests and self.entry.selects(kind, series)


@lru_cache(maxsize=1024)
def own_rule(entry: SiteRule) -> OwnRule:
    """The entry's values are the defaults of the rule's settings, so every place outranks them."""
    names = [*_Settings.model_fields, *(n for t in entry.tests for n in (t, *_COMPANIONS[t]))]
    fields: dict[str, Any] = {}
    for name in names:
        field = SiteRule.model_fields[name]
        fields[name] = field.rebuild_annotation(), getattr(entry, name)
    settings = create_model("Settings", __base__=_Settings, **fields)
    kinds: tuple[str, ...] = (entry.device,) if entry.device else DEVICE_KINDS
    return OwnRule(entry.name, settings, dict.fromkeys(kinds, ()), partial(_judge, entry), entry)


def stored_name(entry: SiteRule) -> str | None:
    """Ours for its metric, if it gives an exporter's name that is not kept."""
    meanings = aliases().metrics(entry.metric_name)
    if all(each.metric != entry.metric_name for each in meanings):
        for each in meanings:
            if not (each.combine or each.labels or each.where):
                return each.metric
    return None


def _judge(entry: SiteRule, window: Window) -> Iterator[Condition]:
    selected = sorted(each for each in window.metrics if entry.selects(window.kind, each))
    if len(selected) > MAX_SERIES:
        raise ValueError(f"{entry.metric} has over {MAX_SERIES} series, so pick some by a label")
    for series in selected:
        for test in entry.tests:
            signal = f"{window.kind} {series} {test}"
            condition = partial(beyond, signal, entry.name, entry.severity)
            yield replace(
                _TESTS[test](condition, entry, window, series),
                advice=entry.advice,
                words={"channel": (np.broadcast_to(0, window.shape), [series])},
            )


_Beyond = Callable[..., Condition]  # `beyond`, from its summary on.


def _above(condition: _Beyond, entry: SiteRule, window: Window, series: str) -> Condition:
    summary = "{channel} of {device} is {value}, over its limit of {limit}"
    limit, margin = window.setting("above"), window.setting("margin")
    return condition(summary, window.mean(series), above=limit, margin=margin)


def _below(condition: _Beyond, entry: SiteRule, window: Window, series: str) -> Condition:
    summary = "{channel} of {device} is {value}, under its limit of {limit}"
    limit, margin = window.setting("below"), window.setting("margin")
    return condition(summary, window.mean(series), below=limit, margin=margin)


def _rising(condition: _Beyond, entry: SiteRule, window: Window, series: str) -> Condition:
    name, level, within_s = (
        f"{entry.name} {series}",
        window.mean(series),
        window.setting("within_s"),
    )
    if entry.metric_name in _COUNTERS or entry.metric_name.endswith("_total"):
        # Its own sum, since a counter starts again at a reboot, and may blink to zero.
        level = window.total(f"{name} sum", np.nan_to_num(window.increase(series))) + level * 0
    summary = "{channel} of {device} rose by {rise} within {within_s} s, more than {allowed}"
    rise = level - window.lowest_lately(f"{name} lately", level, within_s)
    allowed = window.setting("rising")
    # A plot would draw a `limit` in the evidence as a level of the metric itself.
    evidence = {
        "value": window.mean(series),
        "rise": rise,
        "allowed": allowed,
        "within_s": within_s,
    }
    return replace(condition(summary, rise, above=allowed), evidence=evidence)


def _apart(condition: _Beyond, entry: SiteRule, window: Window, series: str) -> Condition:
    name, value = f"{entry.name} {series} peer", window.mean(series)
    is_recent = np.abs(window.gap_s(name, value)) <= _PEER_LASTS_S
    standing = np.where(is_recent, window.latest(name, value), value)
    peers = window.nodes if entry.peers == "node" else window.rack_groups
    usual = peers.median(standing, at_least=_LEAST_PEERS)
    summary = "{channel} of {device} is {value}, more than {allowed} from its peers' {expected}"
    allowed = window.setting("apart")
    evidence = {"value": value, "expected": usual, "allowed": allowed}
    return replace(condition(summary, np.abs(value - usual), above=allowed), evidence=evidence)


_TESTS = {"above": _above, "below": _below, "rising": _rising, "apart": _apart}
