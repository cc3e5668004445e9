"""Alertmanager's webhook."""

from dataclasses import asdict

from fastapi import APIRouter, Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import JSONResponse

from rackwatch.api.access import ALERTS_PATH, SENDER_SCOPE
from rackwatch.api.bodies import parse_body, read_body
from rackwatch.api.errors import error_response
from rackwatch.pipeline.alerts.intake import AlertIntake
from rackwatch.pipeline.alerts.notifications import Notification
from rackwatch.pipeline.service import Service

MAX_BODY_BYTES = 16 * 2**20


def routes(service: Service) -> APIRouter:
    router = APIRouter()
    intake = AlertIntake(service.log, lambda: service.store.database, lambda: service.topology)

    @router.post(ALERTS_PATH)
    async def alerts(request: Request) -> Response:
        """Alertmanager's webhook. A 200 means that every alert that it counts is durable."""
        body = await read_body(request, MAX_BODY_BYTES)
        sent = await run_in_threadpool(parse_body, Notification, body, "Alertmanager's webhook")
        taken = await run_in_threadpool(intake.take, sent, request.scope[SENDER_SCOPE])
        # After any 4xx, Alertmanager may never send the resolves of those that were taken.
        if taken.refused and not taken.alerts:
            return error_response(403, taken.refused[0], None, refused=taken.refused)
        return JSONResponse(asdict(taken))

    return router
