"""The data of an incident's page."""

from itertools import chain
from typing import Any

from fastapi import APIRouter

from rackwatch.api.console.cache import Cache
from rackwatch.api.console.plots import Plotter
from rackwatch.api.incidents import find_incident
from rackwatch.api.runbooks import runbook_of
from rackwatch.core.incidents import Incident
from rackwatch.core.times import now_ms
from rackwatch.pipeline.service import Service
from rackwatch.pipeline.store import MAX_PAGE
from rackwatch.pipeline.store.operations import list_audit, list_holds

_AUDITED_TARGETS = 4  # Each costs a query.


def routes(service: Service) -> APIRouter:
    router = APIRouter()
    plotted = Cache(5, lambda key: _plots(service, find_incident(service, key)))

    @router.get("/incidents/{incident_id}")
    def story(incident_id: str) -> dict[str, Any]:
        """An incident with its actions, drains, operators' commands and runbook."""
        return _story(service, find_incident(service, incident_id))

    @router.get("/incidents/{incident_id}/plots")
    def plots(incident_id: str) -> dict[str, Any]:
        """Its evidence against peers and limits."""
        return plotted.get(incident_id)

    return router


def _story(service: Service, incident: Incident) -> dict[str, Any]:
    database = service.store.database
    holds = [
        hold
        for hold in list_holds(database, MAX_PAGE).items
        if incident.id in hold.incidents
        or (hold.target in incident.holds and not incident.resolved_ms)
    ]
    targets = dict.fromkeys((incident.id, incident.target, *incident.holds[:_AUDITED_TARGETS]))
    receipts = chain.from_iterable(list_audit(database, target=target).items for target in targets)
    return {
        "incident": {**incident.to_dict(), "merged_into": incident.merged_into},
        "shadow": incident.shadow,
        "actions": [each.to_dict() for each in service.store.actions(200, None, incident.id).items],
        "drains": [hold.to_dict() for hold in holds],
        "audit": [each.to_dict() for each in receipts if each.at_ms >= incident.opened_ms],
        "runbook": runbook_of(incident.kind),
    }


def _plots(service: Service, incident: Incident) -> dict[str, Any]:
    topology = service.topology
    plotter = Plotter(incident, topology, last_ms=now_ms())
    items = service.store.evidence(incident.id, topology)
    # Kept evidence has no other racks' loops, so those are shown only while raw samples last.
    racks = {peer for panel in plotter.panels for peer in panel.peers if peer in topology.racks}
    if racks := racks - {incident.place.rack}:
        items = chain(items, service.store.history(plotter.start_ms, plotter.end_ms, sorted(racks)))
    for item in items:
        plotter.add(item)
    return plotter.to_dict()
