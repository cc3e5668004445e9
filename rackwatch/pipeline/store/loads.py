"""How a rack's GPUs ran during a test, and the incidents that were open around it."""

from collections.abc import Sequence
from typing import NamedTuple

from rackwatch.core.incidents import Incident
from rackwatch.core.records import from_json
from rackwatch.models.trends.days import LOADED_W
from rackwatch.pipeline.store.database import Database, instant
from rackwatch.pipeline.store.samples.read import Selection

_STEP_S = 5  # Sources fill different columns of a GPU's rows, and not at the same instant.
# Some GPUs idle above `LOADED_W`, and a kernel that only waits keeps utilisation at 100%.
_IS_LOADED = f"""ifNull(multiIf(
    watts IS NOT NULL AND limit_w > 0, watts >= 0.4 * limit_w,
    use_pct IS NOT NULL, use_pct >= 50 AND ifNull(watts >= {LOADED_W}, true),
    watts >= {2 * LOADED_W}), false)"""


class GpuLoad(NamedTuple):
    """One GPU's readings over a test. The means are over the time that it was loaded."""

    device: str
    first_ms: int
    last_ms: int
    readings: int
    loaded: int  # How many of them.
    peak_c: float | None
    power_w: float | None
    clock_mhz: float | None


def gpu_loads(
    database: Database, nodes: Sequence[str], start_ms: int, end_ms: int
) -> list[GpuLoad]:
    """The store has each node under the site file's name for it."""
    during = Selection.of_owners(start_ms, end_ms, nodes)
    found = database.rows(
        f"""SELECT device, min(first_ms), max(last_ms), count(), countIf({_IS_LOADED} AS is_loaded),
            max(celsius), avgIf(watts, is_loaded), avgIf(mhz, is_loaded)
        FROM (
            SELECT device, toUnixTimestamp64Milli(min(time)) AS first_ms,
                toUnixTimestamp64Milli(max(time)) AS last_ms, max(temperature_c) AS celsius,
                avg(power_w) AS watts, avg(sm_clock_mhz) AS mhz, avg(utilization_pct) AS use_pct,
                max(max(power_limit_w)) OVER (PARTITION BY device) AS limit_w
            FROM gpu_samples WHERE {during.sql}
                AND coalesce(temperature_c, power_w, utilization_pct) IS NOT NULL
            GROUP BY device, toStartOfInterval(time, INTERVAL {_STEP_S} SECOND)
        ) GROUP BY device ORDER BY device""",
        **during.arguments,
    )
    return [GpuLoad(*row) for row in found]


def incidents_since(database: Database, since_ms: int) -> list[Incident]:
    """Those that are open, or have resolved since."""
    found = database.rows(
        f"""SELECT record FROM incidents FINAL
        WHERE merged_into = '' AND NOT shadow AND severity != 'info'
            AND (resolved_at IS NULL OR resolved_at >= {instant("since_ms")})
        ORDER BY opened_at, id""",
        since_ms=since_ms,
    )
    return [from_json(Incident, text) for (text,) in found]
