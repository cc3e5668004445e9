"""Which nodes have reported, and what they said last."""

from collections.abc import Sequence
from typing import NamedTuple

from rackwatch.pipeline.store.database import HOUR_MS, IN_RANGE, MINUTE_MS, Database, instant


class Seen(NamedTuple):
    """What the store knows of a node that has reported."""

    lately: bool  # Within a day.
    rack: str  # As its own telemetry gives it.


def nodes_seen(database: Database, now_ms: int) -> dict[str, Seen]:
    """Inventory is kept for ever. Rollups of a few metrics cover the day, and raw rows its end."""
    day, minutes = instant("day_ms"), instant("minutes_ms")
    rows = database.rows(
        f"""SELECT node, max(lately), max(named_rack) FROM (
            SELECT device AS node, max(time) >= {day} AS lately,
                toString(argMaxIf(rack, time, rack != '')) AS named_rack
            FROM inventory GROUP BY device
            UNION ALL SELECT splitByChar('/', device)[1], true, '' FROM (
                SELECT DISTINCT device FROM gpu_samples WHERE time >= {minutes}
                UNION ALL SELECT DISTINCT device FROM host_samples WHERE time >= {minutes}
                UNION ALL SELECT DISTINCT device FROM rollups WHERE time >= {day}
                    AND metric IN ('temperature_c', 'power_w', 'uptime_s')
                    AND kind IN ('gpu', 'host')
            )
        ) GROUP BY node""",
        day_ms=now_ms - 24 * HOUR_MS,
        minutes_ms=now_ms - 5 * MINUTE_MS,
    )
    return {node: Seen(bool(lately), rack) for node, lately, rack in rows}


def reported_racks(database: Database) -> dict[str, str]:
    """The rack that each node's own telemetry names, for the nodes whose GPUs still report."""
    sql = """SELECT device, argMax(rack, time) FROM inventory WHERE rack != '' AND device IN (
        SELECT splitByChar('/', device)[1] FROM (
            SELECT DISTINCT device FROM gpu_samples
            WHERE time >= (SELECT least(max(time), now()) FROM gpu_samples) - INTERVAL 3 MINUTE)
    ) GROUP BY device"""
    return {node: rack for node, rack in database.rows(sql)}  # noqa: C416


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
