"""Incidents, their evidence, and the actions that they led to."""

from typing import Annotated, Any

from fastapi import APIRouter, HTTPException, Query, Response

from rackwatch.api.pagination import Limit, Listed, listed
from rackwatch.api.parameters import TimeMs, check_range
from rackwatch.api.telemetry import Frames, stream_frames
from rackwatch.core.findings import Severity
from rackwatch.core.incidents import Incident
from rackwatch.core.topology import Topology
from rackwatch.pipeline.service import Service
from rackwatch.pipeline.store import spellings
from rackwatch.pipeline.store.incidents import list_incidents


def find_incident(service: Service, incident_id: str) -> Incident:
    if found := service.store.incident(incident_id):
        return found
    raise HTTPException(404, f"there is no incident {incident_id!r}")


def _spellings(service: Service, device: str) -> list[str]:
    owner, slash, part = device.partition("/")
    listed_as = service.topology.listing.name_of(owner) + slash + part
    return spellings.of_devices(service.store.database, {device, listed_as})


def _with_nodes(topology: Topology, racks: list[str]) -> list[str]:
    """A cause that several racks share is in none, and names their nodes as its members."""
    listed_racks = (topology.racks[name] for name in racks if name in topology.racks)
    return [*racks, *(node for rack in listed_racks for node in rack.nodes)]


def routes(service: Service) -> APIRouter:
    router = APIRouter(prefix="/api/v1")

    @router.get("/incidents")
    def incidents(
        limit: Limit = 100,
        cursor: str | None = None,
        open_only: Annotated[bool, Query(alias="open")] = False,
        shadow: bool = False,
        kind: str | None = None,
        target: str | None = None,
        node: str | None = None,
        job: str | None = None,
        rack: str | None = None,
        severity: Severity | None = None,
        resolved: bool = False,
        start: TimeMs | None = None,
        end: TimeMs | None = None,
    ) -> Listed:
        """Newest first. `shadow` lists those of rules in shadow mode, in place of the real.

        `node` gives those on a node or any of its devices, and `job` those that affect a job.
        `rack` gives those on a rack or a CDU, or on anything in it. `start` and `end` give those
        that were open at some time between. `resolved` gives past ones, the last to end first.
        """
        check_range(start, end)
        database = service.store.database
        targets, nodes, racks = (
            None if name is None else _spellings(service, name) for name in (target, node, rack)
        )
        found = list_incidents(
            database,
            limit,
            cursor,
            open_only,
            shadow,
            kind,
            targets,
            nodes,
            job,
            resolved_only=resolved,
            severity=severity,
            racks=racks and _with_nodes(service.topology, racks),
            start_ms=start,
            end_ms=end,
        )
        return listed(found)

    @router.get("/incidents/{incident_id}")
    def incident(incident_id: str) -> dict[str, Any]:
        """`merged_into` names the shared cause that has since explained it, if any."""
        found = find_incident(service, incident_id)
        return {**found.to_dict(), "merged_into": found.merged_into}

    @router.get("/incidents/{incident_id}/evidence", response_class=Frames)
    def evidence(incident_id: str) -> Response:
        """Frames of the samples and events around the incident's opening."""
        found = find_incident(service, incident_id)
        return stream_frames(service.store.evidence(found.id, service.topology))

    @router.get("/actions")
    def actions(
        limit: Limit = 100, cursor: str | None = None, incident: str | None = None
    ) -> Listed:
        """Newest first."""
        return listed(service.store.actions(limit, cursor, incident))

    return router
