"""SQL that several dashboards share. What begins with `$` is Grafana's to fill in."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from rackwatch.pipeline.store import rolled
from rackwatch.pipeline.store.reliability import MAY_BE_THROTTLED, THROTTLED_GPU_HOURS
from rackwatch.pipeline.store.rolled import Source

IN_RANGE = "$__timeFilter(time)"
# "Now" is the end of the range. A minute is rolled up soon after it ends.
LATELY = "time >= $__toTime - 180 AND time <= $__toTime"
OWNER = "splitByChar('/', device)[1]"
SERIES = {"device": "device", "metric": "metric"}
THROTTLED = {f"hours_{n}": each for n, each in enumerate(THROTTLED_GPU_HOURS.values())}


class Steps(NamedTuple):
    """A chart's steps: Grafana's own, but whole hours in a range that has too many minutes."""

    longest_by_minutes_s: int

    @property
    def length_s(self) -> str:
        is_long = f"$__toTime - $__fromTime > {self.longest_by_minutes_s}"
        return f"if({is_long}, intDiv($__interval_s + 3599, 3600) * 3600, $__interval_s)"

    def of(self, time: str = "time") -> str:
        return f"toStartOfInterval(toDateTime({time}), toIntervalSecond({self.length_s}))"

    @property
    def by_hour(self) -> dict[str, str]:
        """Keys under which a bit of `minutes` stands for one minute."""
        return {"step": self.of(), "hour": "toStartOfHour(time)"}


# Each has some slack, since Grafana may round a range.
OF_THE_FLEET, OF_A_RACK = Steps(6 * 3600 + 60), Steps(48 * 3600 + 60)


def variable(name: str) -> str:
    """A variable's value as a string, whatever it holds.

    Grafana's quoting formats leave a backslash alone, so that one can undo the escape of a quote.
    """
    return f"decodeURLComponent('${{{name}:percentencode}}')"


def listed(names: Iterable[str]) -> str:
    return ", ".join(f"'{name}'" for name in names)


def labelled(labels: Mapping[str, str]) -> str:
    """The label of a row's `metric`."""
    return f"transform(metric, [{listed(labels)}], [{listed(labels.values())}], '')"


# Each node that has a rack: the site file's word, else that of its own telemetry.
RACKED = """(SELECT node, argMax(named, from_site) AS rack FROM (
    SELECT node, rack AS named, 1 AS from_site FROM places WHERE kind = 'node' AND rack != ''
    UNION ALL SELECT device, argMax(rack, time)::String, 0 FROM inventory WHERE rack != ''
    GROUP BY device
) GROUP BY node)"""
# Every node, with an empty rack if it has none.
NODES = f"""(SELECT node, max(named) AS rack FROM (
    SELECT node, rack AS named FROM {RACKED}
    UNION ALL SELECT node, '' FROM places WHERE kind = 'node'
    UNION ALL SELECT device, '' FROM inventory GROUP BY device
) GROUP BY node)"""


def part_of(owner: str) -> str:
    """A condition on `device` that the primary key can use, as it cannot one on `owner`."""
    return f"(device = {owner} OR startsWith(device, concat({owner}, '/')))"


def part_of_any(nodes: str) -> str:
    """`nodes` is a query with a column `node`. The bounds are there for the primary key."""
    return f"""device >= ifNull((SELECT min(concat(node, '/')) FROM ({nodes})), '')
    AND device < ifNull((SELECT max(concat(node, '0')) FROM ({nodes})), '')
    AND {OWNER} IN ({nodes})"""


def lately(kind: str, metrics: Iterable[str]) -> str:
    return f"rollups FINAL WHERE kind = '{kind}' AND metric IN ({listed(metrics)}) AND {LATELY}"


def rollups(
    kind: str,
    metrics: Iterable[str],
    steps: Steps | None = None,
    devices: str = "1",
    where: str = "1",
    start: str = "$__fromTime",
    final: bool = True,
) -> list[Source]:
    """Those of the range. Without `steps`, the figures are of the whole of it."""
    series = f"metric IN ({listed(metrics)}) AND {devices}"
    fits = rolled.within_a_step(f"1000 * {steps.length_s}") if steps else "1"
    return rolled.rollups(
        series, start, "$__toTime + 1", f"kind = '{kind}' AND {where}", final, fits
    )


def throttled(keys: Mapping[str, str], steps: Steps | None = None, devices: str = "1") -> str:
    """A table of the keys, and of the GPU-hours for each cause in `THROTTLED`."""
    sources = rollups("gpu", ["clock_event_reasons"], steps, devices, MAY_BE_THROTTLED)
    return rolled.summed_up(sources, keys, THROTTLED)


def means(kind: str, metrics: Iterable[str], devices: str) -> str:
    """A table of each `step`, `device`, `metric` and `mean`, for a rack's devices or fewer.

    Steps under a minute read samples, as far back as those are kept. The rest reads rollups.
    In both, where rows share an instant, the larger value counts.
    """
    metrics, table = list(metrics), f"{kind}_samples"
    oldest = f"SELECT if(count() = 0, $__toTime, toStartOfMinute(min(time))) FROM {table}"
    samples = f"""(SELECT time, device, metric, max(assumeNotNull(reading)) AS sum,
        toUInt32(1) AS count
    FROM {table} FINAL ARRAY JOIN [{listed(metrics)}] AS metric, [{", ".join(metrics)}] AS reading
    PREWHERE $__interval_s < 60 AND {IN_RANGE} AND {devices} WHERE reading IS NOT NULL
    GROUP BY time, device, metric)"""
    expired = f"($__interval_s >= 60 OR time < ({oldest})) AND {devices}"
    sources = [*rollups(kind, metrics, OF_A_RACK, expired), Source(samples, {})]
    figures = {"total": "sum(sum)", "readings": "sum(count)"}
    return f"""(SELECT step, device::String AS device, metric::String AS metric,
    total / readings AS mean
FROM {rolled.summed_up(sources, {"step": OF_A_RACK.of(), **SERIES}, figures)})"""


def each_device(kind: str, metric: str, devices: str) -> str:
    return f"""SELECT step AS time, device AS series, mean AS value
    FROM {means(kind, [metric], devices)} ORDER BY time, series"""


def increases(
    kind: str, metrics: Sequence[str], steps: Steps | None = None, devices: str = "1"
) -> str:
    """A table of each `minute`, `device`, `metric` and `increase` above zero, across resets.

    It is for errors: few devices count any, and only their rows are put in order.
    """
    before = "$__fromTime - 60"
    figures = {
        f"{extreme}_{n}": f"{extreme}If({extreme}, metric = '{metric}')"
        for n, metric in enumerate(metrics)
        for extreme in ("min", "max")
    }
    rows = rollups(kind, metrics, None, devices, start=f"toStartOfHour({before})", final=False)
    ranges = rolled.summed_up(rows, {"device": "device"}, figures)
    moved = " OR ".join(f"min_{n} != max_{n}" for n in range(len(metrics)))
    # As an array, it is worked out once for both tables and for all shards.
    moving = f"(SELECT arrayJoin((SELECT groupArray(device) FROM {ranges} WHERE {moved})))"
    sources = rollups(kind, metrics, steps, f"{devices} AND device IN {moving}", start=before)
    counters = rolled.summed_up(sources, SERIES, {"readings": rolled.READINGS})
    return f"""(SELECT minute, device::String AS device, metric::String AS metric, increase
FROM {rolled.increases(counters)} WHERE $__timeFilter(minute) AND increase > 0)"""


INCIDENTS = "incidents FINAL WHERE merged_into = '' AND NOT shadow"
OPEN = "opened_at <= $__toTime AND (resolved_at IS NULL OR resolved_at > $__toTime)"
OPEN_IN_RANGE = "opened_at <= $__toTime AND (resolved_at IS NULL OR resolved_at >= $__fromTime)"
OUT_OF_SERVICE = "state IN ('held', 'releasing')"


def incidents(where: str) -> str:
    return f"""SELECT opened_at AS opened, severity,
    if(resolved_at IS NULL, 'open', 'resolved') AS state, kind, target, summary, node, rack,
    length(members) AS symptoms, id
FROM {INCIDENTS} AND {where}
ORDER BY state, indexOf(['critical', 'warning', 'info'], severity), opened DESC LIMIT 500"""


def holds(where: str = "1") -> str:
    return f"""SELECT since, state, target, kind, detail,
    if(scope = 'node', target, '') AS node, rack, length(nodes) AS size
FROM holds FINAL WHERE state != 'ended' AND {where} ORDER BY since DESC LIMIT 500"""


def count(rows: str) -> str:
    return f"SELECT count() AS value FROM {rows}"
