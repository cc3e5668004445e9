"""Incidents and actions. Their JSON is the record; the tables draw their columns from it."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

import pyarrow as pa

from rackwatch.core.errors import InputError
from rackwatch.core.incidents import Action, Incident
from rackwatch.core.records import from_json, to_json
from rackwatch.pipeline.store import jobs
from rackwatch.pipeline.store.database import Database

MAX_PAGE = 1000

T = TypeVar("T")


@dataclass(frozen=True)
class ResultPage(Generic[T]):
    """One page of a long listing."""

    items: list[T]
    next: str | None  # The cursor of the page after this one.


def write(database: Database, incidents: Sequence[Incident], actions: Sequence[Action]) -> None:
    database.insert("incidents", pa.table({"record": [to_json(each) for each in incidents]}))
    database.insert("actions", pa.table({"record": [to_json(each) for each in actions]}))


def find(database: Database, incident_id: str) -> Incident | None:
    found = database.rows(
        "SELECT record FROM incidents FINAL WHERE id = {id:String}", id=incident_id
    )
    return from_json(Incident, found[0][0]) if found else None


def list_incidents(
    database: Database,
    limit: int,
    cursor: str | None,
    open_only: bool,
    shadow: bool,
    kind: str | None,
    targets: list[str] | None,
    nodes: list[str] | None,
    job: str | None,
) -> ResultPage[Incident]:
    rows = f"incidents FINAL WHERE merged_into = '' AND shadow = {bool(shadow)}"
    if open_only:
        rows += " AND resolved_at IS NULL"
    given: dict[str, object] = {}
    if nodes is not None:
        given["nodes"] = nodes
        rows += """ AND arrayExists(each -> has({nodes:Array(String)}, splitByChar('/', each)[1]),
            arrayPushFront(members, target))"""
    if job is not None:
        given |= {"asked": job, "job": jobs.id_of(database, job)}
        rows += f""" AND hasAny(
            arrayPushFront(JSONExtract(record, 'jobs', 'Array(String)'), target),
            arrayConcat([{{asked:String}}, {{job:String}}], {jobs.ALIASES}))"""
    equal = {"kind": kind, "target": targets}
    return read_page(database, Incident, rows, "opened_at", equal, limit, cursor, **given)


def list_actions(
    database: Database, limit: int, cursor: str | None, incident: str | None
) -> ResultPage[Action]:
    rows = "actions FINAL WHERE 1"
    return read_page(database, Action, rows, "at", {"incident": incident}, limit, cursor)


def read_page(
    database: Database,
    shape: type[T],
    rows: str,
    time_column: str,
    equal: Mapping[str, str | list[str] | None],
    limit: int,
    cursor: str | None,
    **given: object,
) -> ResultPage[T]:
    """A cursor names the last item given, so that new items do not shift the pages."""
    if not 1 <= limit <= MAX_PAGE:
        raise InputError(f"`limit` is from 1 to {MAX_PAGE}, not {limit}")
    parameters: dict[str, object] = {
        column: [wanted] if isinstance(wanted, str) else wanted
        for column, wanted in equal.items()
        if wanted is not None
    }
    rows += "".join(f" AND {column} IN {{{column}:Array(String)}}" for column in parameters)
    if cursor:
        last = re.fullmatch(r"([0-9]{1,15})_(.+)", cursor)
        if not last:
            raise InputError("`cursor` must be the `next` of an earlier page")
        parameters |= {"last_ms": int(last[1]), "last_id": last[2]}
        rows += " AND (time_ms, id) < ({last_ms:Int64}, {last_id:String})"
    found = database.rows(
        f"""SELECT toUnixTimestamp64Milli({time_column}) AS time_ms, id, record FROM {rows}
        ORDER BY time_ms DESC, id DESC LIMIT {limit + 1}""",
        **parameters,
        **given,
    )
    items = [from_json(shape, record) for _, _, record in found[:limit]]
    if len(found) <= limit:
        return ResultPage(items, None)
    time_ms, last_id, _ = found[limit - 1]
    return ResultPage(items, f"{time_ms}_{last_id}")
