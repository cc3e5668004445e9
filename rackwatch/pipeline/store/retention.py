"""Drops whole partitions once both the clock and the data show that they are past retention.

A table's TTL would go by the clock alone, and be set by whichever process last opened the store.
This way only a writer removes data, and a change of retention rewrites nothing.
"""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

from rackwatch.core.settings.storage import StoreSettings
from rackwatch.pipeline.store import jobs
from rackwatch.pipeline.store.database import DAY_MS, HOUR_MS, instant
from rackwatch.pipeline.store.samples.layouts import Tables

VITALS_MS = 31 * DAY_MS


class Horizons(NamedTuple):
    """The times before which data has expired."""

    raw_ms: int
    rollups_ms: int
    vitals_ms: int


def horizon_ms(held_ms: Sequence[int], now_ms: int, kept_ms: int, partition_ms: int) -> int:
    """The time that is `kept_ms` ago, counted back through the times that hold data.

    The count starts at the newest that is not in the future. More than a day without data counts
    as one partition, since it may be no time at all but a jump of a clock.
    """
    past_ms = sorted((at_ms for at_ms in held_ms if at_ms <= now_ms), reverse=True)
    if not past_ms:
        return 0
    before_ms = past_ms[0] - kept_ms
    for later_ms, earlier_ms in pairwise(past_ms):
        if later_ms - earlier_ms > DAY_MS + partition_ms and later_ms > before_ms:
            before_ms -= later_ms - earlier_ms - partition_ms
    return max(0, before_ms)


def held_ms(tables: Tables, names: Sequence[str]) -> list[int]:
    """The newest time in each partition of these tables. It reads no rows."""
    found = " UNION ALL ".join(
        f"""SELECT toUnixTimestamp64Milli(toDateTime64(max(time), 3)) FROM {table}
        GROUP BY _partition_id"""
        for table in tables.with_rows(names)
    )
    return [at_ms for (at_ms,) in tables.database.rows(found)] if found else []


def horizons(tables: Tables, settings: StoreSettings, now_ms: int) -> Horizons:
    tables.check_shards()  # A writer comes here each minute, and the cluster may have changed.
    return Horizons(
        horizon_ms(held_ms(tables, tables.raw), now_ms, settings.raw_retention_ms, HOUR_MS),
        horizon_ms(held_ms(tables, ["rollups"]), now_ms, settings.rollup_retention_ms, DAY_MS),
        horizon_ms(held_ms(tables, ["vitals"]), now_ms, VITALS_MS, DAY_MS),
    )


def drop_expired(tables: Tables, before: Horizons) -> None:
    # The extra hour lets the oldest samples that were accepted be rolled up first.
    raw_before_ms = max(0, before.raw_ms - HOUR_MS)
    limits = dict.fromkeys(tables.raw, (raw_before_ms, HOUR_MS))
    with_rollups = [*tables.rollups, "rollup_changes", *jobs.TABLES]
    limits |= dict.fromkeys(with_rollups, (before.rollups_ms, DAY_MS))
    limits["vitals"] = (before.vitals_ms, DAY_MS)
    for table in tables.with_rows(list(limits)):
        before_ms, partition_ms = limits[table]
        expired = tables.database.rows(
            f"""SELECT _partition_id FROM {table}
            GROUP BY _partition_id HAVING max(time) < {instant("before_ms")}""",
            before_ms=before_ms - before_ms % partition_ms,
        )
        if drops := [f"DROP PARTITION ID '{int(partition)}'" for (partition,) in expired]:
            tables.database.on_each_shard("ALTER TABLE", table, ", ".join(drops))
    tables.expire_names(raw_before_ms // DAY_MS)
