"""Operators' commands, and what they act on: drains, silences, the audit trail and capacity."""

from dataclasses import replace
from typing import Annotated, Any, Literal

from fastapi import APIRouter, HTTPException, Query, Request, Response
from fastapi.responses import JSONResponse
from pydantic import BaseModel, ConfigDict, Field

from rackwatch.api.cards import settle_card
from rackwatch.api.errors import error_response
from rackwatch.api.incidents import find_incident
from rackwatch.api.pagination import Limit, Listed, listed, paged
from rackwatch.api.parameters import TimeMs, check_range
from rackwatch.core.clock import service_ms
from rackwatch.core.commands import Command, Receipt, Verb
from rackwatch.core.errors import InputError
from rackwatch.core.repairs import Step
from rackwatch.core.times import LATEST_MS
from rackwatch.pipeline.service import Service
from rackwatch.pipeline.store import cards, operations

_STATUSES = {"refused": 409, "not_found": 404}
_ANSWERS: dict[int | str, dict[str, Any]] = {
    200: {"description": "The controller has taken it. The body is its audit entry"},
    202: {"description": "It is durable, and its outcome will be at /api/v1/audit/{id}"},
    404: {"description": "There is nothing for it to act on"},
    409: {"description": "The controller has refused it; `error` says why"},
}
_OpenOnly = Annotated[bool, Query(alias="open", description="Leave out those that have ended")]


class Order(BaseModel):
    """A command, less who gives it, which only the request's credentials can say."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)

    verb: Verb
    target: str = Field(
        "", description="An incident's id, a device, a node, a rack, a CDU or a card"
    )
    why: str = Field("", description="Needed for all that changes what is in service, or pages")
    real: bool | None = Field(None, description="A verdict's: false for a false alarm")
    kind: str = Field("", description="A silence's: a kind, or a pattern such as `link.*`")
    start: TimeMs | None = Field(None, description="A silence's; at once by default")
    end: TimeMs | None = Field(None, description="A silence needs this or `for_s`")
    for_s: float | None = Field(None, gt=0, le=LATEST_MS // 1000, description="A silence's length")
    step: Step | None = Field(None, description="A repair's")
    hold: str = Field("", description="The id of the hold that you saw; any other refuses it")
    incidents: tuple[str, ...] | None = Field(
        None,
        max_length=1000,
        description="Those that you saw; any other refuses a release or reject",
    )
    id: str | None = Field(
        None, pattern=r"^[A-Za-z0-9_-]{8,64}$", description="Choose one, and a retry is harmless"
    )

    def to_command(self, who: str) -> Command:
        # Ignoring these would turn "pause for an hour" into a pause for ever.
        owners = {"real": "verdict", "step": "repair"}
        owners |= dict.fromkeys(("kind", "start", "end", "for_s"), "silence")
        for name, verb in owners.items():
            if getattr(self, name) not in (None, "") and self.verb != verb:
                raise InputError(f"{self.verb}: `{name}` is only for a {verb}")
        if self.target and self.verb in ("pause", "resume"):
            raise InputError(
                f"{self.verb}: it is for the whole site; to spare a target, silence it"
            )
        end_ms = self.end
        if self.for_s:
            if end_ms is not None:
                raise InputError("silence: give `end` or `for_s`, and not both")
            end_ms = (self.start or service_ms()) + round(self.for_s * 1000)
        given = self.model_dump(exclude={"start", "end", "for_s"})
        given = {name: value for name, value in given.items() if value is not None}
        return Command(who=who, start_ms=self.start, end_ms=end_ms, **given)


def routes(service: Service) -> APIRouter:
    router = APIRouter(prefix="/api/v1")

    @router.post("/commands", responses=_ANSWERS)
    def command(order: Order, request: Request) -> Response:
        """Gives the controller a command, and waits up to 5 s for its answer."""
        command = order.to_command(request.user)
        if command.verb == "verdict":  # The controller has forgotten resolved incidents.
            find_incident(service, command.target)
        if command.verb in ("return_card", "keep_card"):  # It knows nothing of cards.
            known = cards.known(service.store.database, command.at_ms)
            command = replace(command, target=settle_card(known, command.target))
        return _answer(command, service.commands.submit(command))

    @router.get("/audit")
    def audit(
        limit: Limit = 100,
        cursor: str | None = None,
        target: str | None = None,
        verb: Verb | None = None,
        who: Annotated[str, Query(max_length=256, description="Any part of the name")] = "",
        outcome: Literal["done", "refused", "not_found"] | None = None,
        start: TimeMs | None = None,
        end: TimeMs | None = None,
    ) -> Listed:
        """Every command, who gave it and what came of it. Newest first."""
        check_range(start, end)
        found = operations.list_audit(
            service.store.database,
            limit,
            cursor,
            target,
            verb,
            who=who,
            outcome=outcome,
            start_ms=start or 0,
            end_ms=LATEST_MS if end is None else end,
        )
        return listed(found)

    @router.get("/audit/{command_id}")
    def audit_entry(command_id: str) -> dict[str, Any]:
        """The outcome of one command."""
        if receipt := operations.find_receipt(service.store.database, command_id):
            return receipt.to_dict()
        raise HTTPException(404, f"no command {command_id!r} has been answered")

    @router.get("/drains")
    def drains(
        limit: Limit = 100,
        cursor: str | None = None,
        open_only: _OpenOnly = False,
        target: str | None = None,
    ) -> Listed:
        """Nodes and racks that are out of service, or would be, or wait to be. Newest first."""
        return listed(
            operations.list_holds(service.store.database, limit, cursor, open_only, target)
        )

    @router.get("/mode")
    def mode() -> dict[str, Any]:
        """What the controller may do: its mode, the exceptions by kind, and any pause."""
        settings, pause = service.site.actions, operations.find_pause(service.store.database)
        return {
            "mode": settings.mode,
            "modes": settings.modes,
            "repair_mode": settings.repair.mode,
            "pause": pause and pause.to_dict(),
        }

    @router.get("/silences")
    def silences(
        limit: Limit = 100, cursor: str | None = None, open_only: _OpenOnly = False
    ) -> Listed:
        """Those made by command, newest first. Maintenance windows are in the site file."""
        after_ms = service_ms() if open_only else 0
        return listed(operations.list_silences(service.store.database, limit, cursor, after_ms))

    @router.get("/capacity")
    def capacity(
        limit: Limit = 100, cursor: str | None = None, by: Literal["rack", "domain"] = "rack"
    ) -> Listed:
        """Healthy nodes in each rack or NVLink domain of the site file, and why others are not."""
        return listed(paged(service.capacity(by), limit, cursor))

    return router


def _answer(command: Command, receipt: Receipt | None) -> Response:
    if receipt is None:
        detail = "the command is safely queued, but no answer from the controller can be read yet"
        return JSONResponse({"id": command.id, "outcome": "queued", "detail": detail}, 202)
    if (receipt.command.verb, receipt.command.target) != (command.verb, command.target):
        return error_response(409, f"another command has used the id {command.id!r}")
    if status := _STATUSES.get(receipt.outcome):
        return error_response(status, receipt.detail, None, **receipt.to_dict())
    return JSONResponse(receipt.to_dict())
