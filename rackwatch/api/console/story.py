"""The data of an incident's page."""

from itertools import chain
from typing import Any

from fastapi import APIRouter

from rackwatch.api.accounts import accounts_of, scope_of
from rackwatch.api.console.cache import Cache
from rackwatch.api.console.plots import Plotter
from rackwatch.api.incidents import find_incident
from rackwatch.api.runbooks import runbook_of
from rackwatch.core.incident_accounts import places_of
from rackwatch.core.incidents import Incident
from rackwatch.core.times import now_ms
from rackwatch.pipeline.service import Service
from rackwatch.pipeline.store.operations import list_audit


def routes(service: Service) -> APIRouter:
    router = APIRouter()
    plotted = Cache(5, lambda key: _plots(service, find_incident(service, key)))

    @router.get("/incidents/{incident_id}")
    def story(incident_id: str) -> dict[str, Any]:
        """An incident with its account, its open holds, the silences over it and its runbook."""
        return _story(service, find_incident(service, incident_id))

    @router.get("/incidents/{incident_id}/plots")
    def plots(incident_id: str) -> dict[str, Any]:
        """Its evidence against peers and limits."""
        return plotted.get(incident_id)

    return router


def _story(service: Service, incident: Incident) -> dict[str, Any]:
    [account] = accounts_of(service, [incident])
    topology, place = service.topology, incident.place
    plant = {*topology.racks, *topology.racks_of_cdu, place.rack, place.cdu}
    plant |= {each.place.rack for each in incident.evidence}
    verdicts = list_audit(service.store.database, 1, target=incident.id, verb="verdict").items
    return {
        "incident": {**incident.to_dict(), "merged_into": incident.merged_into},
        "scope": scope_of(incident),
        "plant": sorted(plant & {*places_of(incident), place.rack, place.cdu} - {""}),
        "account": account.to_dict(),
        "drains": [each.to_dict() for each in account.holds if each.state != "ended"],
        "silences": [each.to_dict() for each in account.silences],
        "real": verdicts[0].command.real if verdicts else None,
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
