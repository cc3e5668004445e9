"""Why a critical fault could go undetected or undelivered right now."""

from collections.abc import Iterator

from rackwatch.control.cluster_view import BLIND_MS, ClusterView
from rackwatch.control.state import State

UNDELIVERED_MS = 60_000


def troubles(state: State, view: ClusterView) -> dict[str, str]:
    """A sentence for each part that is failing. The heartbeat is sent only while there is none."""
    found = {}
    if view.sight_ms(state.now_ms) is None:
        found["detectors"] = f"a detector has not judged the last {BLIND_MS // 1000} s of telemetry"
    for incident in state.open.values():
        if incident.kind == "rackwatch.rule" and incident.evidence[0].evidence.get("built_in"):
            found["rules"] = f"the rule {incident.target} is failing"
    if why := next(_undelivered(state, view), None):
        found["paging"] = why
    return found


def _undelivered(state: State, view: ClusterView) -> Iterator[str]:
    for delivery in state.outbox.values():
        page = delivery.page
        if page.severity == "critical" and state.now_ms - page.at_ms > UNDELIVERED_MS:
            yield f"{delivery.pagers[0]} has not yet taken the page about {page.target}"
    for alert in state.alerts.values():
        page = alert.page
        if page.severity != "critical" or alert.kept_back:
            continue
        wired = [pager for pager in alert.pagers if pager in view.pagers]
        if page.incident and not wired:
            yield f"no pager is set up to take the page about {page.target}"
        for pager in (each for each in wired if state.marks.missed(each, page.key)):
            yield f"{pager} has refused the page about {page.target}"
    for alert in state.owed_resolves.values():
        for pager in (each for each in alert.pagers if each in view.pagers):
            if alert.page.severity == "critical":
                yield f"{pager} has refused to resolve the page about {alert.page.target}"
