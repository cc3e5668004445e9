"""Drops whole partitions once they are past retention.

A table's TTL would be set by whichever process last opened the store, with whatever settings it
had. This way only a writer removes data, and a change of retention rewrites nothing.
"""

from rackwatch.pipeline.store.database import HOUR_MS, instant
from rackwatch.pipeline.store.samples.layouts import Tables


def drop_expired(tables: Tables, raw_before_ms: int, rollups_before_ms: int) -> None:
    # The extra hour lets the oldest samples that were accepted be rolled up first.
    limits = dict.fromkeys(tables.raw, (raw_before_ms - HOUR_MS, HOUR_MS))
    limits["rollups"] = (rollups_before_ms, 24 * HOUR_MS)
    for table in tables.with_rows(list(limits)):
        before_ms, partition_ms = limits[table]
        expired = tables.database.rows(
            f"SELECT DISTINCT _partition_id FROM {table} WHERE time < {instant('before_ms')}",
            before_ms=max(0, before_ms - before_ms % partition_ms),
        )
        for (partition,) in expired:
            tables.database.command(f"ALTER TABLE {table} DROP PARTITION ID '{int(partition)}'")
