"""A site's own rules, through the real detectors and controller."""

import numpy as np
import pytest

from rackwatch.api.runbooks import runbook_of
from rackwatch.core.errors import InputError
from rackwatch.core.settings.base import parse
from rackwatch.core.settings.site import Site
from rackwatch.models.engine import checkpoint, runtime
from rackwatch.models.engine.live import LiveRuntime
from rackwatch.models.registry import check_rules
from rackwatch.models.rules.site import MAX_SERIES
from rackwatch.traces.backtest import backtest
from tests.control.rig import site_of
from tests.models.test_live import Live
from tests.support.scenes import START_MS, Scene, found, second, targets

HOT = {"name": "site.vrm_hot", "metric": "vrm_celsius", "above": 100}
FAN = {"name": "site.fan", "metric": "fan_rpm", "below": 500}


@pytest.fixture(autouse=True)
def only_site_rules(monkeypatch):
    """Leaves out our own rules over samples, which is much quicker."""
    monkeypatch.setattr(runtime, "all_rules", dict)


def scene_of(*rules, interval_s=10, **more):
    scene = Scene(interval_s=interval_s, site_rules=list(rules), **{"seconds": 900} | more)
    return scene.set("n", vrm_celsius=70)


def sight(report, name="site.vrm_hot"):
    return next(each for each in report.coverage["detectors"] if each["name"] == name)


def test_a_reading_must_last_and_then_come_well_back():
    scene = scene_of(HOT | {"for_s": 60, "margin": 5, "advice": "check {its} heat sink."})
    scene.set("n1/gpu0", 100, 150, vrm_celsius=120)
    scene.set("n2/gpu1", 100, 300, vrm_celsius=104).set("n2/gpu1", 300, 500, vrm_celsius=98)
    report = scene.replay()
    assert found(report) == [("site.vrm_hot", "n2/gpu1", "warning")]
    [incident] = report.incidents
    assert (second(incident.opened_ms), second(incident.resolved_ms)) == (170, 550)
    assert incident.summary == (
        "vrm_celsius of n2/gpu1 is 104, over its limit of 100; check {its} heat sink."
    )
    assert incident.runbook == "docs/runbooks.md#site"
    assert "`site_rules`" in runbook_of(incident.kind)
    assert (sight(report)["judged"], sight(report)["of"]) == (16, 16)
    assert "vrm_celsius" not in report.coverage["unknown_metrics"]


@pytest.mark.parametrize(
    ("more", "pages", "drains"),
    [
        ({"severity": "critical"}, ["n1/gpu0"], []),
        ({"severity": "critical", "drain": True}, ["n1/gpu0"], ["n1"]),
        ({"drain": True}, [], []),
        ({"severity": "critical", "drain": True, "mode": "shadow"}, [], []),
    ],
)
def test_it_drains_only_if_the_site_says_so(more, pages, drains):
    report = scene_of(HOT | more).set("n1/gpu0", 100, vrm_celsius=120).replay()
    assert (targets(report, "page"), targets(report, "drain")) == (pages, drains)
    assert len(report.shadow_incidents if "mode" in more else report.incidents) == 1


def test_the_guards_hold_back_a_rule_that_would_drain_everything():
    rule = HOT | {"above": 50, "severity": "critical", "drain": True}
    report = scene_of(rule, racks=2, nodes=8, seconds=200).replay()
    drains = [action.status for action in report.actions if action.type == "drain"]
    assert len(drains) == 16
    assert 0 < drains.count("planned") < drains.count("blocked")


@pytest.mark.parametrize(
    ("kind", "device", "drained"),
    [
        ("host", "n1", ["n1"]),
        ("cpu", "n1/cpu0", ["n1"]),
        ("switch", "n1/nvswitch0", ["n1"]),
        ("link", "n1/mlx5_0:1", ["n1"]),
        ("source", "n1/nvml", ["n1"]),
        ("power", "r2/shelf0", ["r2"]),
        ("loop", "r2", ["r2"]),
        ("pump", "cdu1/pump0", ["r1", "r2"]),
    ],
)
def test_any_kind_of_device_is_judged_and_drains_its_place(kind, device, drained):
    scene = scene_of(HOT | {"severity": "critical", "drain": True}, racks=2, seconds=100)
    scene.add(kind, device, vrm_celsius=120)
    report = scene.replay()
    assert found(report) == [("site.vrm_hot", device, "critical")]
    assert targets(report, "drain") == drained


def test_device_picks_one_kind_of_those_that_have_a_metric():
    scene = scene_of({"name": "site.t", "metric": "temperature_c", "device": "host", "above": 40})
    scene.add("host", "n1", temperature_c=50)
    assert found(scene.replay()) == [("site.t", "n1", "warning")]


@pytest.mark.parametrize(
    ("metric", "nodes"),
    [
        ("fan_rpm", ["n1", "n2", "n3"]),
        ("fan_rpm{side=left}", ["n1"]),
        ('fan_rpm{ tray="a,b", side="right" }', ["n2"]),
        ("fan_rpm{side=lef}", []),
    ],
)
def test_labels_pick_series(metric, nodes):
    scene = scene_of(FAN | {"metric": metric}, nodes=8, seconds=100)
    left, right = "fan_rpm{side=left,tray=a,b}", "fan_rpm{side=right,tray=a,b}"
    scene.add("host", "n1", **{left: 0, right: 900})
    scene.add("host", "n2", **{left: 900, right: 0})
    scene.add("host", "n3", fan_rpm=0)
    scene.add("host", "n4", fan_rpm_max=0)
    assert [each.target for each in scene.replay().incidents] == nodes


def test_too_many_series_are_a_ticket():
    scene = scene_of(FAN, seconds=30)
    scene.add("host", "n1", **{f"fan_rpm{{id={i}}}": 900 for i in range(MAX_SERIES + 1)})
    [incident] = scene.replay().incidents
    assert (incident.kind, incident.target) == ("rackwatch.rule", "site.fan")
    assert "over 256 series" in incident.summary


@pytest.mark.parametrize("interval_s", [1, 15, 60])
def test_rising_finds_a_fast_climb_and_not_a_slow_one_or_a_fall(interval_s):
    scene = scene_of({**HOT, "above": None, "rising": 10}, interval_s=interval_s, seconds=1500)
    scene.set("n1/gpu0", 300, vrm_celsius=lambda s: np.minimum(70 + (s - 300) / 10, 100))
    scene.set("n2/gpu0", vrm_celsius=lambda s: 70 + s * 9.5 / 300)
    scene.set("n3/gpu0", 300, vrm_celsius=20)
    scene.mute("n4/gpu0", 100, 900).set("n4/gpu0", 900, vrm_celsius=99)
    [incident] = scene.replay().incidents
    assert incident.target == "n1/gpu0"
    assert 440 < second(incident.opened_ms) <= 610 < 800 < second(incident.resolved_ms) <= 900
    assert "within 300 s, more than 10" in incident.summary


def test_a_counter_rises_by_its_increases_alone():
    scene = scene_of({"name": "site.drops", "metric": "drops_total", "rising": 5})
    scene.set("n", drops_total=1000)
    scene.set("n1/gpu0", 290, 300, drops_total=0)
    scene.set("n2/gpu0", 200, drops_total=1004).set("n2/gpu0", 250, drops_total=0)
    scene.set("n2/gpu0", 300, drops_total=4)
    [incident] = scene.replay().incidents
    assert incident.summary.startswith("drops_total of n2/gpu0 rose by 8 within")


@pytest.mark.parametrize(("peers", "odd"), [("rack", ["n1/gpu0", "n2"]), ("node", ["n1/gpu0"])])
def test_apart_compares_within_a_rack_or_a_node(peers, odd):
    scene = scene_of({**HOT, "above": None, "apart": 15, "peers": peers}, racks=2)
    for node in ("n5", "n6", "n7", "n8"):
        scene.set(node, vrm_celsius=20)
    report = scene.set("n1/gpu0", vrm_celsius=50).set("n2", vrm_celsius=90).replay()
    assert sorted(each.target for each in report.incidents) == odd
    summaries = [each.summary for each in report.incidents]
    assert "vrm_celsius of n1/gpu0 is 50, more than 15 from its peers' 70" in summaries


def staggered_hosts(*rules):
    """No two are read in the same second."""
    scene = scene_of(*rules, interval_s=5)
    for i in range(4):
        scene.add("host", f"n{i + 1}", x=0)
        level = (lambda s: 50 + s / 5) if i == 2 else (lambda s: 50)
        readings = np.where(scene.seconds % 30 == 5 * i, level(scene.seconds), np.nan)
        scene._series["host", f"n{i + 1}"] = {"x": readings}
    return scene


def test_peers_need_not_be_read_together():
    scene = staggered_hosts({"name": "site.x", "metric": "x", "apart": 15})
    assert found(scene.replay()) == [("site.x", "n3", "warning")]


def test_findings_do_not_depend_on_batches_or_checkpoints():
    scene = staggered_hosts({"name": "site.x", "metric": "x", "apart": 15, "rising": 45})
    site, blocks = scene.site, [each for each in scene.blocks() if each.schema.kind == "host"]

    def findings(batch_s):
        state, outputs = None, []
        for start_ms in range(START_MS, START_MS + 900_000, batch_s * 1000):
            detectors, end_ms = runtime.Runtime(site, state), start_ms + batch_s * 1000
            for block in blocks:
                within = (block.time_ms >= start_ms) & (block.time_ms < end_ms)
                detectors.add_samples(detectors.narrow(block.take(within)))
            outputs += detectors.advance(end_ms - 1)
            state, _ = checkpoint.restore(checkpoint.dump(detectors.state, 0))
        return outputs

    whole = findings(900)
    assert {each.signal for each in whole} == {"host x rising", "host x apart"}
    assert findings(20) == whole


def test_each_place_outranks_the_rule_and_the_wider_places():
    def own(**settings):
        return {"rules": {"site.vrm_hot": settings}}

    scene = scene_of(HOT, racks=3, nodes=2, seconds=100, **own(above=110))
    scene.settings["profiles"] = {"ours": own(above=90, severity="info")}
    scene.settings["racks"][1] |= {"profile": "ours"}
    scene.settings["racks"][2] |= own(above=80, severity="critical")
    scene.settings["nodes"] = [{"name": "n4", **own(mode="off")}, {"name": "n6", **own(drain=True)}]
    scene.settings["cdus"] = [{"name": "cdu1", **own(above=10)}]
    for node in range(1, 7):
        scene.set(f"n{node}/gpu0", vrm_celsius=105)
    scene.add("loop", "cdu1", vrm_celsius=20)
    report = scene.replay()
    assert [(each.target, each.severity) for each in report.incidents] == [
        ("cdu1", "warning"),
        ("n3/gpu0", "info"),
        ("n5/gpu0", "critical"),
        ("n6/gpu0", "critical"),
    ]
    assert targets(report, "drain") == ["n6"]


@pytest.mark.parametrize(
    ("more", "words"),
    [
        ({"metric": "vrm_celcius"}, "has not arrived check its spelling"),
        ({"device": "host"}, "has not arrived check its spelling"),
        ({"metric": "DCGM_FI_DEV_GPU_TEMP"}, "call it temperature_c"),
        ({"metric": "flow_lpm", "above": None, "apart": 5}, "Fewer than three peers"),
        ({"mode": "off"}, "Turned off"),
    ],
)
def test_a_rule_that_judges_nothing_says_why(more, words):
    report = scene_of(HOT | more, seconds=50).replay()
    blind = sight(report)
    assert (blind["judged"], report.coverage["nothing_judged"]) == (0, True)
    assert words in f"{blind['why']} {blind['advice']}".replace("of a site rule ", "")


def test_a_backtest_keeps_what_either_file_watches():
    scene = scene_of(FAN, seconds=100).set("n1/gpu0", vrm_celsius=120, fan_rpm=0)
    shadow = HOT | {"name": "site.trial", "mode": "shadow"}
    candidate = parse(Site, scene.settings | {"site_rules": [HOT, shadow]})
    result = backtest([scene.blocks()], scene.site, candidate)
    kinds = [[each["kind"] for each in result[name]] for name in ("gone", "new", "shadow")]
    assert kinds == [["site.fan"], ["site.vrm_hot"], ["site.trial"]]


def test_a_site_with_no_rules_keeps_none_of_their_metrics():
    block = next(each for each in scene_of().blocks() if each.schema.kind == "gpu")
    assert runtime.Runtime(Site()).narrow(block).schema.metrics == ()


class Served(Live):
    """One hot GPU, under a site file that changes."""

    def hot(self, seconds):
        return self.run(seconds, lambda s: self.send("n1/gpu0", s, vrm_celsius=120, other=0))

    def reload(self, *rules, stopped=False):
        self.site = site_of(1, 3, {"mode": "auto"}, site_rules=list(rules))
        self.controller.reconfigure(self.site, self.wiring)
        if stopped:
            state, _ = checkpoint.restore(checkpoint.dump(self.runtime.state, 0))
            self.runtime = LiveRuntime(self.site, state)
        else:
            self.runtime.reconfigure(self.site)
        return self

    def open_kinds(self):
        return [each.kind for each in self.state.open.values()]


PAGES = HOT | {"severity": "critical", "for_s": 4, "clear_s": 10}


@pytest.mark.parametrize("stopped", [False, True])
@pytest.mark.parametrize(
    ("after", "seconds"),
    [
        ([], 2),
        ([PAGES | {"metric": "other"}], 2),
        ([PAGES | {"device": "host"}], 2),
        ([PAGES | {"above": None, "below": 5}], 2),
        ([PAGES | {"mode": "off"}], 4),
        ([PAGES | {"above": 130}], 14),
    ],
)
def test_a_rule_comes_and_goes_with_the_site_file(after, seconds, stopped):
    served = Served().hot(10).reload(PAGES, stopped=stopped).hot(24)
    assert served.reload(PAGES, FAN, stopped=stopped).hot(6).open_kinds() == ["site.vrm_hot"]
    assert served.reload(*after, stopped=stopped).hot(seconds).open_kinds() == []
    assert served.sent() == [("trigger", "n1/gpu0"), ("resolve", "n1/gpu0")]
    assert served.drained == []


def test_leave_to_drain_applies_to_an_incident_that_is_open():
    served = Served().reload(PAGES).hot(24)
    assert (served.open_kinds(), served.drained) == (["site.vrm_hot"], [])
    assert served.reload(PAGES | {"drain": True}).hot(6).drained == ["n1"]


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"site_rules": [HOT | {"name": "gpu.lost"}]}, r"site_rules\[0\].name: .* must be like"),
        ({"site_rules": [HOT, HOT]}, "is there twice"),
        ({"site_rules": [HOT | {"above": None}]}, "needs one of"),
        ({"site_rules": [HOT | {"below": 200}]}, "every reading is over 100 or under 200"),
        ({"site_rules": [HOT | {"above": float("nan")}]}, "finite"),
        ({"site_rules": [HOT | {"drains": True}]}, "did you mean 'drain'"),
        ({"site_rules": [HOT | {"metric": "x{a=~'b'}"}]}, "only `=` picks"),
        ({"site_rules": [HOT | {"metric": "x{a=b,c!=d}"}]}, "only `=` picks"),
        ({"site_rules": [HOT | {"metric": "x{a=b"}]}, "must be a name"),
        ({"site_rules": [HOT | {"metric": " "}]}, "must be a name"),
        ({"site_rules": [HOT | {"metric": "rate(x[5m])"}]}, "is PromQL"),
        ({"site_rules": [HOT | {"metric": "x{Hostname=n1}"}]}, "`Hostname` picks nothing"),
        ({"site_rules": [HOT | {"metric": "rackwatch_gpu_power_w"}]}, "here it is 'power_w'"),
        ({"rules": {"site.vrm_hit": {}}}, "did you mean 'site.vrm_hot'"),
        ({"rules": {"site.vrm_hot": {"below": 3}}}, "unknown setting 'below'"),
        ({"rules": {"site.vrm_hot": {"for_s": -1}}}, "for_s: .* greater than or equal to 0"),
    ],
)
def test_mistakes_are_named(settings, words):
    with pytest.raises(InputError, match=words):
        check_rules(parse(Site, {"site_rules": [HOT]} | settings), "site.yaml")
