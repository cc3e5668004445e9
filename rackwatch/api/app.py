"""The HTTP application. More routes are one module with `routes(service)` and one line here."""

from importlib.metadata import version

from fastapi import Depends, FastAPI

from rackwatch.api import (
    accounts,
    alerts,
    cards,
    health,
    incidents,
    jobs,
    loads,
    nodes_and_racks,
    openapi,
    operations,
    pagerduty,
    remote_read,
    report,
    runbooks,
    telemetry,
    topology,
    watchlist,
)
from rackwatch.api.access import Access
from rackwatch.api.console import routes as console
from rackwatch.api.credentials import Credentials
from rackwatch.api.errors import REFUSALS, handle_refusal
from rackwatch.api.ingest import IngestRoute
from rackwatch.api.parameters import refuse_unknown
from rackwatch.api.remote_write import WriteRoute
from rackwatch.api.sent_bodies import Bodies
from rackwatch.pipeline.service import Service

_API_ROUTES = (
    telemetry.routes,
    remote_read.routes,
    alerts.routes,
    pagerduty.routes,
    incidents.routes,
    nodes_and_racks.routes,
    jobs.routes,
    cards.routes,
    loads.routes,
    operations.routes,
    accounts.routes,
    runbooks.routes,
    watchlist.routes,
    report.routes,
    topology.routes,
    console.routes,
)


def create_app(service: Service, credentials: Credentials) -> Access:
    """`service` must have started. Without the api role, it answers only for its own health."""
    app = FastAPI(
        title="Rackwatch",
        version=version("rackwatch"),
        docs_url=None,  # These pages load scripts from the internet.
        redoc_url=None,
        generate_unique_id_function=lambda route: route.name,
        dependencies=[Depends(refuse_unknown)],
        exception_handlers=dict.fromkeys(REFUSALS, handle_refusal),
    )
    app.include_router(health.routes(service))
    is_api = "api" in service.roles
    for routes in _API_ROUTES if is_api else ():
        app.include_router(routes(service))
    openapi.describe(app, has_ingest=is_api)
    if not is_api:
        return Access(app, credentials)
    write = WriteRoute(app, service.remote_write, bodies := Bodies())
    return Access(IngestRoute(write, service.ingest, bodies), credentials)
