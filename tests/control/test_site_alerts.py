"""Alertmanager's alerts, from its notification to the controller's decisions."""

import json

import pytest

from rackwatch.core.decisions import decode_control
from rackwatch.core.errors import InputError, LimitError, UnavailableError
from rackwatch.core.findings import Place
from rackwatch.core.kinds import SITE_KIND
from rackwatch.core.scopes import SenderScope
from rackwatch.core.settings.alerts import AlertSettings, kind_of_alert
from rackwatch.core.settings.base import parse
from rackwatch.core.times import to_iso
from rackwatch.pipeline.alerts.intake import MAX_ALERTS, AlertIntake
from rackwatch.pipeline.alerts.notifications import Notification
from tests.control.rig import START_MS, Rig

PAGERS = {
    "alerts": {"type": "alertmanager", "urls": "http://127.0.0.1:1"},
    "chat": {"type": "slack", "url_file": "unread"},
}
DRAINS = {"drain": "site.disk_*"}


def alert(status="firing", start_ms=START_MS, end_ms=None, annotations=None, **labels):
    return {
        "status": status,
        "labels": {"alertname": "DiskFull", "severity": "critical", **labels},
        "annotations": annotations or {},
        "startsAt": to_iso(start_ms),
        "endsAt": to_iso(end_ms) if end_ms else "0001-01-01T00:00:00Z",
    }


def store_is_down():
    raise UnavailableError("no answer")


class Alerted(Rig):
    """It is its intake's log too."""

    def __init__(self, pagers=("chat",), alerts=None, **actions):
        site = {"pagers": PAGERS, "alerts": alerts, "server": {"url": "https://rw.example/x/"}}
        super().__init__(4, 18, site, pagers, **actions)
        self.restart_intake()

    def restart_intake(self):
        self.intake = AlertIntake(self, store_is_down, lambda: self.topology, lambda: self.now_ms)

    def append(self, topic, messages):
        self.give(*(decode_control(value) for _, value in messages))

    def post(self, *alerts, scope=None, **more):
        sent = Notification.model_validate_json(json.dumps({"alerts": alerts, **more}))
        self.taken = self.intake.take(sent, scope)
        return self.wait(15)

    @property
    def open(self):
        return [(each.kind, each.target) for each in self.state.open.values()]

    @property
    def incident(self):
        [incident] = self.state.open.values()
        return incident


N1, R1 = Place("n1", "r1", "cdu1"), Place("", "r1", "cdu1")


@pytest.mark.parametrize(
    ("labels", "target", "place"),
    [
        ({"node": "n1", "Hostname": "n2", "instance": "n3:9100"}, "n1", N1),
        ({"Hostname": "N1.example.org", "instance": "n3:9400", "gpu": "2"}, "n1/gpu2", N1),
        ({"instance": "n1:9100", "rack": "r2"}, "n1", N1),
        ({"instance": "n1:9100", "node": "0"}, "n1", N1),
        ({"instance": "[fd00::1]:9100"}, "fd00::1", Place("fd00::1")),
        ({"node": "stray", "rack": "R1"}, "stray", Place("stray", "r1", "cdu1")),
        ({"rack": "R1", "instance": "poller:9116"}, "r1", R1),
        ({"node": "r1", "gpu": "0"}, "r1", R1),
        ({"cdu": "cdu1"}, "cdu1", Place(cdu="cdu1")),
        ({"node": " "}, "site", Place()),
    ],
)
def test_its_labels_name_the_target_and_its_resolve_finds_it(labels, target, place):
    rig = Alerted().post(alert(**labels))
    assert (rig.open, rig.incident.place) == ([("site.disk_full", target)], place)
    assert rig.post(alert("resolved", **labels)).open == []


@pytest.mark.parametrize(
    ("name", "kind"),
    [
        ("GPUTooHot", "site.gpu_too_hot"),
        ("ManyGPUsLost", "site.many_gpus_lost"),
        ("site.vrm_hot", "site.vrm_hot"),
        ("gpu.lost", "site.gpu_lost"),
        ("Too hot: [*]", "site.too_hot"),
        ("", "site.alert"),
    ],
)
def test_its_kind_is_always_the_site_s_own(name, kind):
    assert kind_of_alert(name) == kind


def test_names_that_a_kind_cannot_spell_stay_apart():
    kinds = set(map(kind_of_alert, ("过热", "漏水", "x" * 99 + "a", "x" * 99 + "b")))
    assert len(kinds) == 4
    assert all(map(SITE_KIND.fullmatch, kinds))


def test_its_severity_is_its_label_s():
    settings = parse(AlertSettings, {"severities": {"P1": "critical", "page": "warning"}})
    labels = ("CRITICAL", "p1", "page", "", "odd", "none")
    expected = ["critical", "critical", "warning", "warning", "warning", "info"]
    assert list(map(settings.severity_of, labels)) == expected


def test_an_alert_s_name_in_place_of_its_kind_is_refused():
    with pytest.raises(InputError, match=r"did you mean 'site\.disk_full'"):
        parse(AlertSettings, {"drain": "DiskFull"})


def test_repeats_keep_one_incident_open_and_without_them_it_ends():
    rig = Alerted(alerts={"lasts_s": 600})
    for _ in range(3):
        rig.post(alert(node="n1")).wait(400).restart()
    assert rig.sent() == [("trigger", "n1")]
    assert (rig.wait(200).open, rig.sent()[1:]) == ([], [("resolve", "n1")])


def test_alerts_of_one_name_on_one_node_are_one_incident_until_the_last_resolves():
    rig = Alerted().post(alert(node="n1", disk="a"), alert(node="n1", disk="b"))
    assert len(rig.post(alert("resolved", node="n1", disk="a")).open) == 1
    rig.restart_intake()
    assert rig.post(alert("resolved", node="n1", disk="b")).open == []


def test_a_copy_that_later_news_has_overtaken_changes_nothing():
    first, ended = alert(node="n1"), alert("resolved", end_ms=START_MS + 1000, node="n1")
    rig = Alerted().post(first).post(ended).post(first)
    assert (rig.open, rig.taken.ignored) == ([], 1)
    assert len(rig.post(alert(start_ms=START_MS + 2000, node="n1")).post(ended).open) == 1
    # It flapped between two notifications, so its resolve has a start that we never saw.
    assert rig.post(alert("resolved", START_MS + 3000, START_MS + 4000, node="n1")).open == []
    # Prometheus keeps the start of an alert that Alertmanager has let lapse.
    assert len(rig.wait(300).post(first).open) == 1


def test_only_a_critical_alert_that_the_site_names_drains():
    assert Alerted().post(alert(node="n1")).state.holds == {}
    rig = Alerted(alerts=DRAINS).post(
        alert(node="n1", gpu="0"),
        alert(node="n19", severity="warning"),
        alert(node="n37", alertname="Other"),
        alert(Hostname="dcgm-exporter-x7k2p"),
        alert(rack="r4", instance="10.0.0.5:9100"),
        alert(),
    )
    assert (len(rig.open), list(rig.state.holds), rig.drained) == (6, ["n1"], ["n1"])
    assert list(Alerted(alerts=DRAINS).post(alert(rack="r4")).state.holds) == ["r4"]


def test_its_drain_meets_the_usual_guards():
    rig = Alerted(alerts=DRAINS, budgets={"nodes": 1})
    rig.command("silence", "r2", for_s=3600)
    rig.post(alert(node="n1")).post(alert(node="n19"), alert(node="n37"))
    assert [rig.hold(each).guard for each in ("n19", "n37")] == ["silence", "rate"]
    assert rig.drained == ["n1"]
    assert ("trigger", "n19") not in rig.sent()
    assert Alerted(alerts=DRAINS, mode="observe").post(alert(node="n1")).drained == []


def test_in_shadow_mode_it_is_only_recorded():
    rig = Alerted(alerts=DRAINS | {"shadow": "site.*"}).post(alert(node="n1"))
    assert (rig.incident.shadow, rig.actions) == (True, {})


@pytest.mark.parametrize(("needs", "drained"), [({}, ["n1"]), ({"site.*": "healthy"}, [])])
def test_its_node_waits_for_a_person_unless_the_site_says_otherwise(needs, drained):
    rig = Alerted(alerts=DRAINS, release={"needs": needs}).post(alert(node="n1"))
    assert rig.post(alert("resolved", node="n1")).wait(1900).drained == drained


@pytest.mark.parametrize("labels", [{"service": "rackwatch"}, {"job": "rackwatch"}])
def test_our_own_pages_and_alerts_on_our_metrics_are_ignored(labels):
    rig = Alerted().post(alert(node="n1", **labels))
    assert (rig.open, rig.taken.ignored) == ([], 1)


def test_it_goes_back_to_alertmanager_only_to_tell_of_a_drain():
    def told(**alerts):
        return [pager for pager, _ in Alerted(PAGERS, alerts).post(alert(node="n1")).pages]

    assert told() == ["chat"]
    assert told(page=False) == []
    assert told(page=False, **DRAINS) == told(**DRAINS) == ["alerts", "chat"]


def test_a_page_that_is_no_news_does_not_stop_the_heartbeat():
    rig = Alerted(["alerts"]).post(alert(node="n1"))
    assert (rig.listed("page"), rig.controller.troubles()) == ([("n1", "blocked")], {})


def test_nor_does_a_storm_of_them_go_back():
    rig = Alerted(PAGERS).post(*(alert(node=f"n{i}") for i in range(1, 9)))
    assert {pager for pager, _ in rig.pages} == {"chat"}
    assert rig.sent()[3:] == [("trigger", "storm")]


def test_a_truncated_notification_is_an_incident_until_a_whole_one_comes():
    rig = Alerted().post(alert(node="n1"), truncatedAlerts=7, groupKey="a")
    assert ("site.alerts_truncated", "site") in rig.post(alert(node="n1"), groupKey="b").open
    assert rig.post(alert(node="n1"), groupKey="a").open == [("site.disk_full", "n1")]


def test_odd_text_stays_one_short_line_and_only_web_addresses_become_links():
    odd = "a/b\n\x00\x1b[2J\u202e" + "x" * 100_000
    annotations = {"summary": odd, "runbook_url": "javascript:alert(1)"}
    rig = Alerted().post(alert(node=odd, alertname=odd, annotations=annotations, **{odd: odd}))
    [(_, page)] = rig.pages
    texts = (page.kind, page.target, page.summary, *rig.incident.evidence[0].evidence.values())
    assert all(text.isprintable() and len(text) <= 500 for text in texts)
    assert "/" not in page.target
    assert page.links["Runbook"] == "https://rw.example/x/docs/runbooks.md#site"


def test_its_page_links_to_its_own_runbook_and_its_query():
    given = alert(node="n1", annotations={"runbook_url": "https://wiki.example/{node}"})
    rig = Alerted().post(given | {"generatorURL": "http://prom.example/graph?g0.expr=up"})
    assert rig.pages[0][1].links == {
        "Console": f"https://rw.example/x/incidents/{rig.incident.id}",
        "Runbook": "https://wiki.example/{node}",
        "Source": "http://prom.example/graph?g0.expr=up",
    }


@pytest.mark.parametrize(
    ("speaks_for", "owners", "targets"),
    [
        ("nodes", None, {"n1/gpu0", "n2"}),
        ("plant", None, {"r1", "r9", "site"}),
        ("all", frozenset({"n1", "stray"}), {"n1/gpu0"}),
    ],
)
def test_a_token_s_scope_applies_to_each_alert(speaks_for, owners, targets):
    labels = [{"node": "N1", "gpu": "0"}, {"node": "n2"}, {"rack": "r1"}, {"rack": "r9"}, {}]
    alerts = [alert(**each) for each in (*labels, {"node": "stray", "rack": "r1"})]
    scope = SenderScope("t", speaks_for, owners)
    rig = Alerted().post(*alerts, scope=scope)
    assert {target for _, target in rig.open} == targets
    assert len(rig.taken.refused) == len(alerts) - len(targets)
    rig.post(*alerts).post(*(each | {"status": "resolved"} for each in alerts), scope=scope)
    assert len(rig.open) == len(alerts) - len(targets)


def test_too_many_alerts_are_refused():
    sent = Notification.model_validate({"alerts": [alert()]})
    with pytest.raises(LimitError):
        Alerted().intake.take(sent.model_copy(update={"alerts": sent.alerts * (MAX_ALERTS + 1)}))
