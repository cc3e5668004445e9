"""Hourly rollups, each made inside ClickHouse from all of its minutes.

Whoever stores minutes then notes a change of their hour, before the log forgets their samples. An
hour is read only while all of its changes are done, so none of this depends on a clock, on which
writer does it, or on where a crash comes.
"""

import secrets
from collections import defaultdict
from collections.abc import Iterator

import pyarrow as pa

from rackwatch.core.devices import owner_of
from rackwatch.pipeline.store import rolled
from rackwatch.pipeline.store.database import HOUR_MS, Database, instant
from rackwatch.pipeline.store.samples.read import Selection
from rackwatch.pipeline.store.samples.write import Touched

PIECE_ROWS = 1_000_000  # Of minutes. A piece has one metric at least.

_MOST_OWNERS = 256  # A change of more is taken as one of all.

_IS_COUNTER = "endsWith(metric, '_total')"


def note_changes(database: Database, touched: Touched) -> None:
    devices_of: dict[int, set[str]] = defaultdict(set)
    for minute_ms, devices in touched.items():
        devices_of[minute_ms // HOUR_MS * 3600] |= devices
    owners = (set(map(owner_of, devices)) for devices in devices_of.values())
    named = [sorted(own) if len(own) <= _MOST_OWNERS else [] for own in owners]
    ids = [secrets.randbits(62) + 1 for _ in named]
    _write_changes(database, list(devices_of), ids, named, done=False)


def _write_changes(
    database: Database, hours_s: list[int], ids: list[int], owners: list[list[str]], done: bool
) -> None:
    columns = {
        "time": pa.array(hours_s, pa.uint32()),
        "id": pa.array(ids, pa.uint64()),
        "owners": pa.array(owners, pa.list_(pa.string())),
        "done": pa.array([done] * len(ids), pa.bool_()),
    }
    database.insert("rollup_changes", pa.table(columns))


def waiting(database: Database) -> dict[int, int]:
    """The start of each hour that has a change to take in, and how many it has ever had.

    The history that a store had before it had hours does not count as one.
    """
    found = database.rows(
        """SELECT toInt64(time) * 1000, countIf(id > 0) FROM rollup_changes FINAL
        GROUP BY time HAVING NOT min(done)"""
    )
    return dict(map(tuple, found))


def roll_up(database: Database, hour_ms: int) -> Iterator[None]:
    """Takes in the changes that the hour has had so far, and pauses after each piece of work."""
    database.sync_replicas(["rollup_changes"])
    changes = database.rows(
        f"SELECT id, owners, done FROM rollup_changes FINAL WHERE time = {instant('hour_ms')}",
        hour_ms=hour_ms,
    )
    due = {change: owners for change, owners, done in changes if not done}
    if not due:
        return
    database.sync_replicas(["rollups"])
    owners = {owner for own in due.values() for owner in own}
    is_of_all = len(due) == len(changes) or not all(due.values()) or len(owners) > _MOST_OWNERS
    chosen = Selection.around(hour_ms, hour_ms + HOUR_MS, [] if is_of_all else sorted(owners))
    for first, last in _pieces(database, chosen):
        yield
        piece = chosen.narrowed("metric BETWEEN {a:String} AND {z:String}", a=first, z=last)
        # Of two writers at one hour, the one that knew of more changes wins.
        database.insert_selected(_making(piece), revision=len(changes), **piece.arguments)
    _write_changes(database, [hour_ms // 1000] * len(due), list(due), [[]] * len(due), done=True)


def _pieces(database: Database, chosen: Selection) -> list[tuple[str, str]]:
    """The first and last metric of each."""
    counted = database.rows(
        f"""SELECT metric, count() FROM rollups WHERE {chosen.sql} GROUP BY metric ORDER BY metric
        SETTINGS max_threads = 1, max_block_size = 65536""",
        **chosen.arguments,
    )
    pieces: list[tuple[str, str]] = []
    room = 0
    for metric, rows in counted:
        if rows > room:
            pieces.append((metric, metric))
            room = PIECE_ROWS
        pieces[-1], room = (pieces[-1][0], metric), room - rows
    return pieces


def _making(piece: Selection) -> str:
    minute = rolled.AS_AN_HOUR

    def of_counter(column: str) -> str:
        return f"groupArrayIf({column}, {_IS_COUNTER})"

    in_order = "arraySort((value, at) -> at, {}, times)".format
    columns = {
        "time": "toStartOfHour(min(time))",
        "kind": "any(kind)",
        "device": "device",
        "metric": "metric",
        "count": "sum(count)",
        "sum": "sum(sum)",
        "min": "min(min)",
        "max": "max(max)",
        "last": "argMax(last, time)",
        "minutes": f"groupBitOr({minute['minutes']})",
        "first_minute": "toMinute(min(time))",
        "last_minute": "toMinute(max(time))",
        "sum_of_means": f"sum({minute['sum_of_means']})",
        "min_mean": f"min({minute['min_mean']})",
        "max_mean": f"max({minute['max_mean']})",
        "mask_minutes": f"sumMap({minute['mask_minutes']})",
        "first_min": f"argMinIf(min, time, {_IS_COUNTER})",
        "first_max": "highs[1]",
        "first_last": "lasts[1]",
        "later_increase": "arraySum(rises)",
        "last_rise_minute": "arraySort(times)[arrayLastIndex(rise -> rise > 0, rises) + 1]",
        "sum_of_rates": f"sumIf({minute['sum_of_rates']}, {_IS_COUNTER})",
        "rated_minutes": f"groupBitOrIf({minute['rated_minutes']}, {_IS_COUNTER})",
        "revision": "{revision:UInt64}",
    }
    return f"""INSERT INTO hourly_rollups ({", ".join(columns)})
        WITH {of_counter("toMinute(time)")} AS times,
            {in_order(of_counter("last"))} AS lasts, {in_order(of_counter("max"))} AS highs,
            arrayMap((before, latest, high) -> {rolled.increase("before", "latest", "high")},
                arrayPopBack(lasts), arrayPopFront(lasts), arrayPopFront(highs)) AS rises
        SELECT {", ".join(columns.values())}
        FROM rollups FINAL PREWHERE {piece.sql} GROUP BY metric, device
        SETTINGS max_threads = 1, max_block_size = 65536"""
