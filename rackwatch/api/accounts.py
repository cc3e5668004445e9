"""What Rackwatch has done about incidents, and the queue of what waits for a person."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Annotated, Any

from fastapi import APIRouter, HTTPException, Query

from rackwatch.api.pagination import Limit, Listed
from rackwatch.core import accounts
from rackwatch.core.clock import service_ms
from rackwatch.core.errors import InputError
from rackwatch.core.holds import Hold
from rackwatch.core.incident_accounts import IncidentAccount, to_take
from rackwatch.core.incidents import Incident
from rackwatch.core.kinds import kind_of
from rackwatch.core.silences import maintenance_of
from rackwatch.core.times import to_iso
from rackwatch.pipeline.service import Service
from rackwatch.pipeline.store import accounts as stored
from rackwatch.pipeline.store.operations import open_holds, open_incidents

MOST_ACCOUNTS = 100

_Task = tuple[tuple[int, str], dict[str, Any]]  # Its place in the queue, and its JSON form.


def accounts_of(service: Service, incidents: Sequence[Incident]) -> list[IncidentAccount]:
    records = stored.records(service.store.database, incidents, service_ms())
    records = replace(records, silences=[*records.silences, *maintenance_of(service.site.actions)])
    return [IncidentAccount(each, records, _cause(service, each)) for each in incidents]


def _cause(service: Service, incident: Incident) -> Incident | None:
    """A shared cause may itself have been merged into a wider one."""
    cause = service.store.incident(incident.merged_into) if incident.merged_into else None
    return cause and (_cause(service, cause) or cause)


def routes(service: Service) -> APIRouter:
    router = APIRouter(prefix="/api/v1")

    @router.get("/accounts")
    def incident_accounts(
        incident: Annotated[list[str], Query(min_length=1, max_length=MOST_ACCOUNTS)],
    ) -> Listed:
        """For each `incident`: how its page and its drains stand, and what it waits for."""
        found = {each.id: each for each in stored.incidents(service.store.database, incident)}
        if missing := [each for each in incident if each not in found]:
            raise HTTPException(404, f"there is no incident {missing[0]!r}")
        told = accounts_of(service, [found[each] for each in incident])
        return Listed(items=[each.to_dict() for each in told], next=None)

    @router.get("/queue")
    def queue(limit: Limit = 100, cursor: str | None = None) -> Listed:
        """Everything that waits for a person, oldest first."""
        last = re.fullmatch(r"([0-9]{1,15})_(.*)", cursor or "0_")
        if not last:
            raise InputError("`cursor` must be the `next` of an earlier page")
        database = service.store.database
        tasks = dict(tasks_of(open_holds(database), open_incidents(database)))
        keys = sorted(key for key in tasks if key > (int(last[1]), last[2]))
        after = "{}_{}".format(*keys[limit - 1]) if len(keys) > limit else None
        return Listed(items=[tasks[key] for key in keys[:limit]], next=after)

    return router


def tasks_of(holds: Sequence[Hold], incidents: Sequence[Incident]) -> Iterator[_Task]:
    for hold in holds:
        account = accounts.of_hold(hold)
        if account.todo:
            steps = (hold.mending.repair, hold.check)
            since_ms = max([hold.since_ms, *(each.since_ms for each in steps if each)])
            why = accounts.sentences(account.headline, account.detail)
            yield _task(hold, hold.scope, since_ms, account.todo, why)
    for incident in incidents:
        if todo := to_take(incident):
            yield _task(incident, scope_of(incident), incident.opened_ms, todo, incident.summary)


def _task(about: Hold | Incident, scope: str, since_ms: int, what: str, why: str) -> _Task:
    return (since_ms, about.id), {
        "target": about.target,
        "scope": scope,
        "since": to_iso(since_ms),
        "what": what,
        "why": why,
        "hold": about.to_dict() if isinstance(about, Hold) else None,
        "incident": about.to_dict() if isinstance(about, Incident) else None,
    }


def scope_of(incident: Incident) -> str:
    if kind_of(incident.kind).reach == "job":
        return "job"
    scopes = ("node", "rack", "cdu", "switch")
    return next((each for each in scopes if getattr(incident.place, each)), "site")
