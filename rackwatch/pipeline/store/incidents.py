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
from rackwatch.pipeline.store.database import Database, instant

MAX_PAGE = 1000

_OWNERS = "arrayMap(each -> splitByChar('/', each)[1], arrayPushFront(members, target))"
# A CDU's incident is on each rack that it has called to be drained.
_RACKS = "JSONExtract(record, 'holds', 'Array(String)')"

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
    limit: int = 100,
    cursor: str | None = None,
    open_only: bool = False,
    shadow: bool = False,
    kind: str | None = None,
    targets: list[str] | None = None,
    nodes: list[str] | None = None,
    job: str | None = None,
    *,
    resolved_only: bool = False,
    severity: str | None = None,
    racks: list[str] | None = None,
    start_ms: int | None = None,
    end_ms: int | None = None,
) -> ResultPage[Incident]:
    """Newest first; with `resolved_only`, the last to be resolved comes first.

    `racks` may name CDUs too. A range selects those that were open at some time in it.
    """
    rows = f"incidents FINAL WHERE merged_into = '' AND shadow = {bool(shadow)}"
    if open_only:
        rows += " AND resolved_at IS NULL"
    if resolved_only:
        rows += " AND resolved_at IS NOT NULL"
    given: dict[str, object] = {}
    if start_ms is not None:
        given["start_ms"] = start_ms
        rows += f" AND (resolved_at IS NULL OR resolved_at >= {instant('start_ms')})"
    if end_ms is not None:
        given["end_ms"] = end_ms
        rows += f" AND opened_at < {instant('end_ms')}"
    if nodes is not None:
        given["nodes"] = nodes
        rows += f" AND hasAny({_OWNERS}, {{nodes:Array(String)}})"
    if racks is not None:
        given["racks"] = racks
        rows += (
            f" AND hasAny(arrayConcat([rack, cdu], {_OWNERS}, {_RACKS}), {{racks:Array(String)}})"
        )
    if job is not None:
        given |= {"asked": job, "job": jobs.id_of(database, job)}
        rows += f""" AND hasAny(
            arrayPushFront(JSONExtract(record, 'jobs', 'Array(String)'), target),
            arrayConcat([{{asked:String}}, {{job:String}}], {jobs.ALIASES}))"""
    equal = {"kind": kind, "severity": severity, "target": targets}
    time_column = "resolved_at" if resolved_only else "opened_at"
    return read_page(database, Incident, rows, time_column, equal, limit, cursor, **given)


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
