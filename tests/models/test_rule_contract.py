"""What a site's own rule can count on, and what the order of ours guarantees."""

import numpy as np
import pytest

from rackwatch.core.kinds import KINDS, kind_of
from rackwatch.models import registry
from rackwatch.models.limits import beyond
from rackwatch.models.rule import EventRule, HoldSettings, SampleRule
from tests.support.scenes import Scene, found, second, targets


@pytest.fixture
def install(monkeypatch):
    return lambda rule: monkeypatch.setitem(registry.all_rules(), rule.name, rule)


def hot(summary, kind="site.hot", severity="warning"):
    def judge(window):
        yield beyond("hot", kind, severity, summary, window.mean("temperature_c"), above=70)

    return SampleRule("site.hot", HoldSettings, {"gpu": ("temperature_c",)}, judge)


def warm_scene():
    return Scene(nodes=1, seconds=200).set("n1/gpu0", 50, temperature_c=71, power_w=np.nan)


@pytest.mark.parametrize(
    ("summary", "said"),
    [
        ("{device} is at {value}", "n1/gpu0 is at 71"),
        ("{device} is at {value}; look {here}.", "n1/gpu0 is at 71; look {here}."),
    ],
)
def test_advice_is_optional(install, summary, said):
    install(hot(summary))
    assert [each.summary for each in warm_scene().replay().incidents] == [said]


def broken(*_):
    raise ZeroDivisionError("no\nfan")


@pytest.mark.parametrize(
    ("rule", "error"),
    [
        (SampleRule("site.hot", HoldSettings, {"gpu": ()}, broken), "ZeroDivisionError: no fan"),
        (EventRule("site.hot", broken), "ZeroDivisionError: no fan"),
        (hot("{device} has {nothing}"), "KeyError: 'nothing'"),
        (hot("{device} is hot", severity="error"), "'error' is not one of info, warning, critical"),
    ],
)
def test_a_rule_that_raises_costs_a_ticket_and_no_other_finding(install, caplog, rule, error):
    install(rule)
    report = warm_scene().event(100, "n1/gpu1", "xid.79").replay()
    assert sorted(found(report)) == [
        ("gpu.lost", "n1/gpu1", "critical"),
        ("rackwatch.rule", "site.hot", "warning"),
    ]
    [ticket] = [each for each in report.incidents if each.kind == "rackwatch.rule"]
    assert error in ticket.summary
    assert targets(report, "drain") == ["n1"]
    assert caplog.records[0].exc_info


def test_a_rule_that_keeps_failing_has_one_ticket_which_ends_when_it_stops(install):
    install(EventRule("site.hot", broken))
    scene = Scene(nodes=1, seconds=2400, interval_s=10)
    for at_s in range(0, 1300, 100):
        scene.event(at_s, "n1", "site.note")
    [ticket] = scene.replay().incidents
    assert 1200 + 600 < second(ticket.resolved_ms) <= 1200 + 900


def test_a_new_kind_needs_only_its_row(install, monkeypatch):
    install(hot("{device} is hot", "site.warm", "critical"))
    assert targets(warm_scene().replay(), "drain") == ["n1"]
    row = KINDS["gpu.straggler"]
    monkeypatch.setitem(KINDS, "site.slow", row)
    install(hot("{device} is hot", "site.slow", "critical"))
    assert targets(warm_scene().replay(), "drain") == []


def test_a_site_s_own_kind_is_treated_as_its_group_is():
    assert (kind_of("coolant.foam").reach, kind_of("coolant.foam").gate) == ("plant", "healthy")
    assert (kind_of("link.bent").gate, kind_of("link.bent").family) == ("check", "link.bent")
    own = kind_of("site.vrm_hot")
    assert (own.title, own.drains, own.gate) == ("Site vrm hot", True, "person")


def test_a_loop_s_baselines_are_told_of_a_fault_that_a_fixed_limit_found(monkeypatch):
    rules, told = registry.all_rules(), {}
    learners = [*registry.hydraulics.RULES, *registry.anomaly.RULES]

    def watching(rule):
        def judge(window):
            if window.kind == "loop":
                told[rule.name] = window.faulty[-1].tolist()
            return rule.judge(window)

        return SampleRule(rule.name, rule.settings, rule.watches, judge)

    for rule in learners:
        monkeypatch.setitem(rules, rule.name, watching(rule))
    Scene(racks=2, nodes=1, seconds=100).set("r1", 50, supply_temperature_c=60).replay()
    assert told == {rule.name: [True, False] for rule in learners}
