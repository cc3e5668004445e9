"""The names that the console's search looks through."""

from rackwatch.core.incidents import Incident
from rackwatch.core.records import from_json
from rackwatch.pipeline.store import jobs
from rackwatch.pipeline.store.database import HOUR_MS, MINUTE_MS, Database, instant

_SHORTEST_ID = 4


def spellings(database: Database) -> dict[str, str]:
    """Of every node, rack and CDU that has ever reported, each with its name."""
    sql = "SELECT spelling, if(name = '', spelling, name) FROM spellings FINAL"
    return dict(map(tuple, database.rows(sql)))


def plant(database: Database, now_ms: int) -> set[str]:
    """The racks and CDUs whose coolant or power has been read within an hour."""
    recent = " UNION ALL ".join(
        f"SELECT DISTINCT device FROM {kind}_samples WHERE time >= {instant('since_ms')}"
        for kind in ("loop", "pump", "power")
    )
    sql = f"SELECT DISTINCT splitByChar('/', device)[1] FROM ({recent})"
    return {name for (name,) in database.rows(sql, since_ms=now_ms - HOUR_MS)}


def gpus_of(database: Database, node: str, now_ms: int) -> list[str]:
    """Those that have reported within an hour, or that have had an incident."""
    found = database.rows(
        f"""SELECT DISTINCT device FROM gpu_samples
        WHERE time >= {instant("since_ms")} AND startsWith(device, {{start:String}})
        UNION DISTINCT SELECT DISTINCT target FROM incidents
        WHERE startsWith(target, {{start:String}}) AND startsWith(kind, 'gpu.')""",
        since_ms=now_ms - HOUR_MS,
        start=f"{node}/",
    )
    return [device for (device,) in found]


def recent_jobs(database: Database, now_ms: int) -> list[str]:
    sql = f"SELECT DISTINCT arrayJoin(names) FROM job_reports WHERE time >= {instant('since_ms')}"
    return [name for (name,) in database.rows(sql, since_ms=now_ms - 30 * MINUTE_MS)]


def job_named(database: Database, name: str) -> str | None:
    """Its id, however long ago it ran."""
    job = jobs.id_of(database, name)
    sql = "SELECT 1 FROM job_reports WHERE has(names, {job:String}) LIMIT 1"
    return job if database.rows(sql, job=job) else None


def incidents(database: Database, text: str, limit: int) -> list[Incident]:
    """Any whose id starts so, and then the open ones whose kind, target or summary has the text."""
    found = database.rows(
        f"""WITH {len(text) >= _SHORTEST_ID} AND startsWith(id, lower({{text:String}})) AS is_named
        SELECT record FROM incidents FINAL WHERE is_named
            OR resolved_at IS NULL AND merged_into = '' AND NOT shadow
            AND positionCaseInsensitiveUTF8(concat_ws(' ', kind, target, summary), {{text:String}})
        ORDER BY is_named DESC, opened_at DESC LIMIT {int(limit)}""",
        text=text,
    )
    return [from_json(Incident, record) for (record,) in found]
