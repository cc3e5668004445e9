"""Which nodes have reported, and what they said last."""

from collections.abc import Sequence
from typing import NamedTuple

from rackwatch.core.times import LATEST_MS
from rackwatch.pipeline.store import rolled
from rackwatch.pipeline.store.database import HOUR_MS, IN_RANGE, MINUTE_MS, Database, instant

RECENT_MS = 5 * MINUTE_MS  # Time enough for a silence or a wrong clock to have its incident.

# One incident stands for all the nodes that fell silent together, and has them as members.
_MISSED = """SELECT DISTINCT name, summary FROM incidents FINAL
    ARRAY JOIN if(node = '', members, [node]) AS name
    WHERE resolved_at IS NULL AND merged_into = '' AND NOT shadow AND name != rack
    AND position(name, '/') = 0 AND (kind = 'node.silent' OR kind = 'telemetry.fault'
        AND arrayExists(finding -> JSONExtractString(finding, 'signal') IN ('silent node', 'clock')
            AND JSONExtractString(finding, 'place', 'node') != '',
            JSONExtractArrayRaw(record, 'evidence')))"""


class Seen(NamedTuple):
    """What the store knows of a node that has reported."""

    lately: bool  # Within a day.
    rack: str  # As its own telemetry gives it.


def nodes_seen(database: Database, now_ms: int) -> dict[str, Seen]:
    """Inventory is kept for ever. Rollups of a few metrics cover the day, and raw rows its end."""
    day, minutes = instant("day_ms"), instant("minutes_ms")
    sources = rolled.rollups(
        "metric IN ('temperature_c', 'power_w', 'uptime_s')",
        rolled.seconds(now_ms - 24 * HOUR_MS),
        rolled.seconds(LATEST_MS),
        "kind IN ('gpu', 'host')",
        final=False,
    )
    rows = database.rows(
        f"""SELECT node, max(lately), max(named_rack) FROM (
            SELECT device AS node, max(time) >= {day} AS lately, '' AS named_rack
            FROM inventory GROUP BY device
            UNION ALL SELECT device, false, toString(argMax(rack, time))
            FROM inventory WHERE rack != '' GROUP BY device
            UNION ALL SELECT splitByChar('/', device)[1], true, '' FROM (
                SELECT DISTINCT device FROM gpu_samples WHERE time >= {minutes}
                UNION ALL SELECT DISTINCT device FROM host_samples WHERE time >= {minutes}
                UNION ALL SELECT device FROM {rolled.summed_up(sources, {"device": "device"}, {})}
            )
        ) GROUP BY node""",
        day_ms=now_ms - 24 * HOUR_MS,
        minutes_ms=now_ms - 5 * MINUTE_MS,
    )
    return {node: Seen(bool(lately), rack) for node, lately, rack in rows}


def reported_racks(database: Database) -> dict[str, str]:
    """The rack that each node's own telemetry names, for those that report or are missed."""
    sql = f"""SELECT device, argMax(rack, time) FROM inventory WHERE rack != '' AND device IN (
        SELECT splitByChar('/', device)[1] FROM (
            SELECT DISTINCT device FROM gpu_samples WHERE time >=
                (SELECT least(max(time), now()) FROM gpu_samples) - {RECENT_MS // 1000})
        UNION ALL SELECT name FROM ({_MISSED})
    ) GROUP BY device"""
    return dict(map(tuple, database.rows(sql)))


def missed_nodes(database: Database) -> dict[str, str]:
    """The nodes that have an open incident for their silence or their clock, with its summary."""
    return dict(map(tuple, database.rows(_MISSED)))


def newest_gpu_readings_ms(database: Database, now_ms: int) -> dict[str, int]:
    """The time on each node's newest reading of a GPU, if that is recent."""
    rows = database.rows(
        f"""SELECT splitByChar('/', device)[1] AS node, toUnixTimestamp64Milli(max(newest))
        FROM (SELECT device, max(time) AS newest FROM gpu_samples WHERE {IN_RANGE} GROUP BY device)
        GROUP BY node SETTINGS max_threads = 1, max_block_size = 65536""",
        start_ms=now_ms - RECENT_MS,
        end_ms=now_ms + RECENT_MS,
    )
    return dict(map(tuple, rows))


def has_gpu_readings(database: Database, now_ms: int, within_ms: int) -> bool:
    sql = f"SELECT 1 FROM gpu_samples WHERE {IN_RANGE} LIMIT 1"
    return bool(database.rows(sql, start_ms=now_ms - within_ms, end_ms=now_ms + within_ms))


def racks_named_by(database: Database) -> dict[str, str]:
    """The rack that each node's own telemetry last named, however long ago."""
    sql = "SELECT device, argMax(rack, time) FROM inventory WHERE rack != '' GROUP BY device"
    return dict(map(tuple, database.rows(sql)))


def latest_gpu_readings(
    database: Database, metrics: Sequence[str], now_ms: int, within_ms: int
) -> dict[str, dict[str, list[int | None]]]:
    """Whole numbers, by node and then GPU. `metrics` become SQL, so they must be our own names."""
    # What a fast clock once sent must not hide what has come since, so a row ahead ranks last.
    rank = f"if(time > {instant('now_ms')}, time - INTERVAL 1 DAY, time)"
    # argMax passes over NULL, which merges rows, and a repeated row cannot change it.
    latest = ", ".join(f"toInt32(round(argMax({metric}, {rank})))" for metric in metrics)
    table = database.arrow(
        f"""SELECT device, {latest} FROM gpu_samples WHERE {IN_RANGE} GROUP BY device
        SETTINGS max_threads = 1, max_block_size = 65536""",  # These save a third of its CPU time.
        start_ms=now_ms - within_ms,
        end_ms=now_ms + within_ms,
        now_ms=now_ms,
    )
    gpus: dict[str, dict[str, list[int | None]]] = {}
    for device, *readings in zip(*(column.to_pylist() for column in table.columns), strict=True):
        node, _, part = device.partition("/")
        gpus.setdefault(node, {})[part] = readings
    return gpus
