"""What a page carries by default, and how its key leads back to its incidents."""

import socket
from dataclasses import replace

from rackwatch.api.listener import reachable_url
from tests.control.rig import Rig, spread

SITE = {"server": {"url": "https://rw.example"}}


def test_a_page_has_its_node_the_console_and_a_runbook_by_default():
    [(_, page)] = Rig(site=SITE).xid("n1").pages
    assert page.node == "n1"
    assert page.links == {
        "Console": f"https://rw.example/incidents/{page.incident}",
        "Runbook": "https://rw.example/docs/runbooks.md#gpulost",
    }


def test_a_site_s_link_replaces_ours_of_the_same_label():
    rig = Rig(site=SITE, paging={"links": {"runbook": "https://wiki.example/{kind}?n={node}"}})
    links = rig.xid("n1").pages[0][1].links
    assert list(links) == ["runbook", "Console"]
    assert links["runbook"] == "https://wiki.example/gpu.lost?n=n1"


def test_no_link_is_to_the_address_that_means_every_address():
    assert reachable_url("https://[::]:8460") == f"https://{socket.gethostname()}:8460"
    assert reachable_url("http://127.0.0.1:1") == "http://127.0.0.1:1"


def test_a_page_from_before_it_had_a_node_keeps_its_labels_to_its_end():
    rig = Rig(mode="approve").xid("n1")
    [(name, alert)] = rig.state.alerts.items()
    rig.state.alert(name, replace(alert, page=replace(alert.page, node="")))
    rig.command("approve", "n1")
    rig.command("clear", "n1")
    assert [(page.event, page.node) for _, page in rig.pages[1:]] == [
        *(("update", ""), ("resolve", ""))
    ]


def acknowledged(rig):
    return [each.target for each in rig.state.open.values() if each.acknowledged_by]


def test_a_storm_s_key_acknowledges_the_incidents_that_it_stands_for():
    rig = Rig(site=SITE)
    for node in spread(5):
        rig.xid(node).wait(15)
    storm = next(page for _, page in rig.pages if page.target == "storm")
    assert (storm.node, storm.links["Console"]) == ("", "https://rw.example/")
    rig.command("acknowledge", storm.key)
    assert acknowledged(rig) == ["n55/gpu0", "n73/gpu0"]
    rig.command("unacknowledge", storm.key)
    assert acknowledged(rig) == []


def test_the_key_of_an_incident_s_second_page_acknowledges_it():
    rig = Rig().xid("n1").wait(15)
    rig.command("release", "n1")
    page = rig.wait(900).xid("n1").pages[-1][1]
    assert page.key != page.incident
    rig.command("acknowledge", page.key)
    assert acknowledged(rig) == ["n1/gpu0"]


def test_a_page_of_rackwatch_s_own_is_acknowledged_in_the_audit_trail_alone():
    rig = Rig(budgets={"nodes": 0}).xid("n1")
    page = next(page for _, page in rig.pages if page.kind == "rackwatch.budget")
    assert rig.command("acknowledge", page.key).detail == "acknowledged rackwatch.budget on budget"
    assert acknowledged(rig) == []
    assert rig.command("acknowledge", "0" * 16).outcome == "not_found"


def test_an_older_unacknowledgement_does_not_undo_a_newer_acknowledgement():
    rig = Rig(racks=1).xid("n1").wait(60)
    [key] = rig.state.open
    rig.command("acknowledge", key)
    assert rig.command("unacknowledge", key, at_ms=rig.now_ms - 20_000).outcome == "refused"
    assert rig.state.open[key].acknowledged_by == "ada"
