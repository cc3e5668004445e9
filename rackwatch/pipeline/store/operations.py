"""Holds, silences and the audit trail. As with incidents, their JSON is the record."""

from collections.abc import Sequence

import pyarrow as pa

from rackwatch.core.commands import Command, Receipt
from rackwatch.core.decisions import Decision, Recollection
from rackwatch.core.holds import Hold, Silence
from rackwatch.core.incidents import Action, Incident
from rackwatch.core.records import from_json, to_json
from rackwatch.core.times import LATEST_MS
from rackwatch.pipeline.store.database import Database, instant
from rackwatch.pipeline.store.incidents import ResultPage, read_page


def write(database: Database, decisions: Sequence[Decision]) -> None:
    """The audit trail comes last: whoever finds a command's outcome finds its effects too."""
    tables: dict[str, Sequence[object]] = {
        "holds": [each for decision in decisions for each in decision.holds.values()],
        "silences": [each for decision in decisions for each in decision.silences.values()],
        "audit": [each for decision in decisions for each in decision.receipts],
    }
    for table, records in tables.items():
        if records:
            database.insert(table, pa.table({"record": [to_json(each) for each in records]}))


def find_receipt(database: Database, command_id: str) -> Receipt | None:
    found = database.rows("SELECT record FROM audit WHERE id = {id:String}", id=command_id)
    return from_json(Receipt, found[0][0]) if found else None


def find_pause(database: Database) -> Receipt | None:
    """The pause that is in force, if one is."""
    found = database.rows(
        """SELECT record FROM audit WHERE verb IN ('pause', 'resume') AND outcome = 'done'
        ORDER BY revision DESC LIMIT 1"""
    )
    last = from_json(Receipt, found[0][0]) if found else None
    return last if last and last.command.verb == "pause" else None


def list_audit(
    database: Database,
    limit: int = 100,
    cursor: str | None = None,
    target: str | None = None,
    verb: str | None = None,
    *,
    who: str = "",
    outcome: str | None = None,
    start_ms: int = 0,
    end_ms: int = LATEST_MS,
) -> ResultPage[Receipt]:
    """Newest first. Verdicts on an incident are here, with its id as their target."""
    equal = {"verb": verb, "outcome": outcome}
    rows = f"""audit FINAL WHERE positionCaseInsensitiveUTF8(who, {{who:String}})
        AND at >= {instant("start_ms")} AND at < {instant("end_ms")}"""
    if target is not None:  # In any case, and with or without its domain.
        rows += " AND lower({target:String}) IN (lower(target), splitByChar('.', lower(target))[1])"
    given = {"who": who, "target": target or "", "start_ms": start_ms, "end_ms": end_ms}
    return read_page(database, Receipt, rows, "at", equal, limit, cursor, **given)


def list_holds(
    database: Database,
    limit: int = 100,
    cursor: str | None = None,
    open_only: bool = True,
    target: str | None = None,
) -> ResultPage[Hold]:
    """Newest first."""
    rows = "holds FINAL WHERE " + ("state != 'ended'" if open_only else "1")
    return read_page(database, Hold, rows, "opened_at", {"target": target}, limit, cursor)


def list_silences(
    database: Database, limit: int, cursor: str | None, after_ms: int
) -> ResultPage[Silence]:
    """Those made by command that end after `after_ms`, newest first."""
    rows = f"silences FINAL WHERE toUnixTimestamp64Milli(end_at) > {int(after_ms)}"
    return read_page(database, Silence, rows, "start_at", {}, limit, cursor)


def open_holds(database: Database) -> list[Hold]:
    found = database.rows("SELECT record FROM holds FINAL WHERE state != 'ended'")
    return [from_json(Hold, record) for (record,) in found]


def open_incidents(database: Database) -> list[Incident]:
    found = database.rows("SELECT record FROM incidents FINAL WHERE resolved_at IS NULL")
    return [from_json(Incident, record) for (record,) in found]


def unfitting_incidents(database: Database) -> list[Incident]:
    """The open ones that can make a node unfit for jobs."""
    found = database.rows(
        """SELECT record FROM incidents FINAL WHERE resolved_at IS NULL AND NOT shadow
        AND (kind = 'node.silent' OR severity = 'critical')"""
    )
    return [from_json(Incident, record) for (record,) in found]


def count_incidents(database: Database) -> dict[tuple[str, str], int]:
    """The open ones that are listed, by kind and severity."""
    found = database.rows(
        """SELECT kind, severity, count() FROM incidents FINAL
        WHERE resolved_at IS NULL AND merged_into = '' AND NOT shadow GROUP BY kind, severity"""
    )
    return {(kind, severity): count for kind, severity, count in found}


def count_repairs(database: Database, ended_after_ms: int) -> dict[tuple[str, str], int]:
    """Those of holds that are open or ended lately, by step and state."""
    found = database.rows(
        f"""SELECT JSONExtractString(repair, 'step'), JSONExtractString(repair, 'state'), count()
        FROM (SELECT arrayJoin(JSONExtractArrayRaw(record, 'mending', 'repairs')) AS repair
            FROM holds FINAL WHERE state != 'ended' OR since > {instant("after_ms")})
        GROUP BY ALL""",
        after_ms=ended_after_ms,
    )
    return {(step, state): count for step, state, count in found}


def recollect(database: Database) -> Recollection:
    pause = find_pause(database)
    found = database.rows(
        "SELECT record FROM silences FINAL WHERE NOT JSONExtractBool(record, 'ended')"
    )
    silences = [from_json(Silence, record) for (record,) in found]
    command = pause.command if pause else None
    holds, incidents = open_holds(database), open_incidents(database)
    pages, clears = _open_pages(database), _clears(database)
    [(revision,)] = database.rows(
        """SELECT max(revision) FROM
            (SELECT revision FROM audit UNION ALL SELECT revision FROM actions)"""
    )
    repaired = _repaired(database)
    return Recollection(command, silences, holds, incidents, pages, clears, repaired, revision)


def _repaired(database: Database) -> list[Hold]:
    found = database.rows(
        """SELECT record FROM holds FINAL
        WHERE state = 'ended' AND JSONLength(record, 'mending', 'repairs') > 0
        ORDER BY since DESC LIMIT 200"""  # They must fit in one record.
    )
    return [from_json(Hold, record) for (record,) in found]


def _clears(database: Database) -> list[Command]:
    found = database.rows(
        """SELECT argMax(record, revision) FROM audit WHERE verb = 'clear' AND outcome = 'done'
        GROUP BY target ORDER BY max(revision) DESC LIMIT 2000"""  # They must fit in one record.
    )
    return [from_json(Receipt, record).command for (record,) in found]


def _open_pages(database: Database) -> list[Action]:
    found = database.rows(
        """SELECT argMax(record, revision) FROM actions FINAL
        WHERE JSONExtractString(record, 'page', 'key') != ''
        GROUP BY JSONExtractString(record, 'page', 'key')
        HAVING NOT max(type = 'resolve' AND status = 'done')"""
    )
    return [from_json(Action, record) for (record,) in found]
