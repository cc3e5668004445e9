"""What a real service says when a critical fault could go unseen or untold."""

import yaml

from rackwatch.core.records import Event
from rackwatch.core.times import now_ms
from rackwatch.pipeline.log.sqlite import SqliteLog
from rackwatch.pipeline.watchdog import STUCK_MS, Health, Watchdog
from tests.support.receiver import Receiver, Reply
from tests.support.serving import Serving, eventually, run_rackwatch


def metrics(service):
    lines = service.http.get("/metrics").text.splitlines()
    return {name: float(value) for name, value in (n.rsplit(" ", 1) for n in lines if n[0] != "#")}


def test_refusals_are_counted_and_explained_until_the_page_is_taken(tmp_path):
    (tmp_path / "key").write_text("a key")
    with Receiver() as outside:
        outside.answer = lambda request: Reply(202 if request.path == "/beat" else 403)
        hook = {"type": "webhook", "url": outside.url, "secret_file": "key"}
        site = {"actions": {"mode": "auto"}, "scheduler": hook, "pagers": {"oncall": hook}}
        site["heartbeat"] = {"url": f"{outside.url}/beat"}
        (tmp_path / "site.yaml").write_text(yaml.safe_dump(site))
        with Serving(tmp_path, "--config", tmp_path / "site.yaml") as service:
            assert "is set up" not in service.output
            eventually(lambda: "/beat" in [each.path for each in outside.requests])
            service.send(Event(now_ms(), "n1/gpu0", "xid.79"))
            eventually(lambda: metrics(service)['rackwatch_trouble{part="paging"}'])
            eventually(lambda: metrics(service)["rackwatch_failed_drains_total"])
            assert metrics(service)["rackwatch_failed_pages_total"] >= 1
            said = run_rackwatch("status", "--url", service.url).stdout
            assert "the heartbeat has stopped: oncall has refused the page about" in said

            outside.answer = lambda _: Reply()
            (tmp_path / "site.yaml").write_text(yaml.safe_dump(site | {"racks": [{"name": "r1"}]}))
            eventually(lambda: not service.get("status")["troubles"])


def test_a_service_with_no_pager_or_heartbeat_says_so(tmp_path):
    with Serving(tmp_path) as service:
        assert "no pager is set up" in service.output
        assert "no heartbeat is set up" in service.output


def test_a_controller_that_has_stopped_speaking_is_a_trouble(tmp_path):
    log = SqliteLog(tmp_path)
    watchdog = Watchdog(log, lambda: STUCK_MS + 1000)
    assert watchdog.troubles(None) == {"controller": "no controller has run yet"}
    assert watchdog.troubles(Health(1000, {})) == {}
    assert "done nothing for 91 s" in watchdog.troubles(Health(0, {}))["controller"]
    log.close()
