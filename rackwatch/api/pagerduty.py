"""PagerDuty's V3 webhook, by which an acknowledgement there is one here."""

import hmac
import logging
from typing import Any

from fastapi import APIRouter, HTTPException, Request
from fastapi.concurrency import run_in_threadpool
from pydantic import AwareDatetime, BaseModel

from rackwatch.api.access import PAGERDUTY_PATH
from rackwatch.api.bodies import parse_body, read_body
from rackwatch.control.adapters.http import read_secret
from rackwatch.control.adapters.pagers.pagerduty import page_key
from rackwatch.core.clock import service_ms
from rackwatch.core.commands import Command, Verb, as_typed
from rackwatch.core.errors import UnavailableError
from rackwatch.core.findings import stable_id
from rackwatch.core.settings.pagers import PagerDutySettings
from rackwatch.core.settings.site import Site
from rackwatch.core.times import LATEST_MS, to_ms
from rackwatch.pipeline.service import Service

logger = logging.getLogger(__name__)

MAX_BODY_BYTES = 256 * 2**10  # PagerDuty drops any larger one itself.

_MAX_NAME_LENGTH = 128
_VERBS: dict[str, Verb] = {
    "incident.acknowledged": "acknowledge",
    "incident.unacknowledged": "unacknowledge",
}


class _Agent(BaseModel):
    id: str | None = None
    summary: str | None = None


class _Event(BaseModel):
    id: str
    event_type: str
    occurred_at: AwareDatetime | None = None
    agent: _Agent | None = None
    data: dict[str, Any] | None = None


class _Webhook(BaseModel):
    event: _Event


def routes(service: Service) -> APIRouter:
    router = APIRouter()

    def take(body: bytes, signatures: str) -> dict[str, str]:
        _check_signature(body, signatures, service.site)
        event = parse_body(_Webhook, body, "a V3 webhook of PagerDuty's").event
        # Three refusals in a row switch the subscription off, so what is not for us gets a 2xx too.
        if not (command := _command(event)):
            return {"outcome": "ignored"}
        service.commands.send(command)
        return {"outcome": "queued", "id": command.id}

    @router.post(PAGERDUTY_PATH, status_code=202)
    async def pagerduty(request: Request) -> dict[str, str]:
        """PagerDuty's V3 webhook. It takes no token: `X-PagerDuty-Signature` authenticates it."""
        body = await read_body(request, MAX_BODY_BYTES)
        signatures = ",".join(request.headers.getlist("x-pagerduty-signature"))
        return await run_in_threadpool(take, body, signatures)

    return router


def _check_signature(body: bytes, signatures: str, site: Site) -> None:
    """While a secret is being changed there are several, and any one will do."""
    pagers = (each for each in site.pagers.values() if isinstance(each, PagerDutySettings))
    if not (files := [each.webhook_secret_file for each in pagers if each.webhook_secret_file]):
        raise HTTPException(403, "no PagerDuty pager has a `webhook_secret_file`")
    given, is_unsure = [each.strip().encode() for each in signatures.split(",")], False
    for file in files:
        try:
            secret = read_secret(file)
        except UnavailableError as error:
            logger.error("cannot check a webhook of PagerDuty's: %s", error)
            is_unsure = True
            continue
        right = b"v1=" + hmac.digest(secret.encode(), body, "sha256").hex().encode()
        if any(hmac.compare_digest(each, right) for each in given):
            return
    if is_unsure:
        raise UnavailableError("a `webhook_secret_file` cannot be read; see the service's log")
    raise HTTPException(401, "X-PagerDuty-Signature is missing, or was made with another secret")


def _command(event: _Event) -> Command | None:
    """The event's id makes a repeat harmless, and its time one that comes out of order."""
    incident, agent = event.data or {}, event.agent or _Agent()
    key = page_key(str(incident.get("incident_key")), str(incident.get("title")))
    if not key or event.event_type not in _VERBS:
        return None
    name = as_typed(agent.summary or agent.id or "nobody", _MAX_NAME_LENGTH)
    return Command(
        _VERBS[event.event_type],
        f"{name} (PagerDuty)",
        key,
        as_typed(str(incident.get("html_url") or "")),
        id=stable_id("pagerduty", event.id),
        at_ms=min(service_ms(), to_ms(event.occurred_at) if event.occurred_at else LATEST_MS),
    )
