"""Jobs: where each ran, how it ended, and why it was slow or died."""

from typing import Any

from fastapi import APIRouter, HTTPException

from rackwatch.api.parameters import TimeMs
from rackwatch.api.places.job import JobStory
from rackwatch.api.places.lookup import Directory
from rackwatch.api.places.readings import beside
from rackwatch.pipeline.service import Service


def routes(service: Service) -> APIRouter:
    router = APIRouter(prefix="/api/v1")

    @router.get("/jobs/{job_id:path}")  # A Kubernetes job's id has a slash.
    def job(
        job_id: str,
        start: TimeMs | None = None,
        end: TimeMs | None = None,
        brief: bool = False,
        plots: bool = False,
    ) -> dict[str, Any]:
        """One job: where and when it ran, and what troubled it. A pod's name finds its group.

        `brief` leaves out `gpus` and `runs`. `plots` adds its ranks' readings, over its whole run
        or from `start` to `end`.
        """
        if not (found := service.store.job(job_id)):
            raise HTTPException(404, f"there is no job {job_id!r}")
        story = JobStory(Directory(service), found)
        span = story.span(start, end)
        plotted = beside(story.plotted, span) if plots else None
        return found.to_dict(brief) | story.to_dict() | (plotted.result() if plotted else {})

    return router
