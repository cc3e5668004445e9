"""The console's pages, and the data that only they read."""

from fastapi import APIRouter

from rackwatch.api.console import overview, pages, search, sight, story
from rackwatch.pipeline.service import Service

# Their shapes follow the console, and may change with any release.
_DATA_ROUTES = (overview.routes, search.routes, sight.routes, story.routes)


def routes(service: Service) -> APIRouter:
    router = APIRouter(tags=["console"])
    router.include_router(pages.routes())
    for data in _DATA_ROUTES:
        router.include_router(data(service), prefix="/api/v1/console")
    return router
