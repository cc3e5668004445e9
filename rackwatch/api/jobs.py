"""Jobs: where each ran, when, and how it ended."""

from typing import Any

from fastapi import APIRouter, HTTPException

from rackwatch.pipeline.service import Service


def routes(service: Service) -> APIRouter:
    router = APIRouter(prefix="/api/v1")

    @router.get("/jobs/{job_id:path}")  # A Kubernetes job's id has a slash.
    def job(job_id: str) -> dict[str, Any]:
        """One job: its nodes, GPUs and times, and how it ended. A pod's name finds its group."""
        if found := service.store.job(job_id):
            return found.to_dict()
        raise HTTPException(404, f"there is no job {job_id!r}")

    return router
