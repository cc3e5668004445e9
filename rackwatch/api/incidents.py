"""Incidents, their evidence, and the actions that they led to."""

from typing import Annotated, Any

from fastapi import APIRouter, HTTPException, Query, Response

from rackwatch.api.pagination import Limit, Listed, listed
from rackwatch.api.telemetry import Frames, stream_frames
from rackwatch.core.incidents import Incident
from rackwatch.pipeline.service import Service


def find_incident(service: Service, incident_id: str) -> Incident:
    if found := service.store.incident(incident_id):
        return found
    raise HTTPException(404, f"there is no incident {incident_id!r}")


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
    ) -> Listed:
        """Newest first. `shadow` lists those of rules in shadow mode, in place of the real.

        `node` gives those on a node or any of its devices, and `job` those that affect a job.
        """
        found = service.store.incidents(limit, cursor, open_only, shadow, kind, target, node, job)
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
