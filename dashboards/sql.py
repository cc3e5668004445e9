"""SQL that several dashboards share. What begins with `$` is Grafana's to fill in."""

from collections.abc import Iterable, Mapping

IN_RANGE = "$__timeFilter(time)"
# "Now" is the end of the range. A minute is rolled up soon after it ends.
LATELY = "time >= $__toTime - 180 AND time <= $__toTime"
OWNER = "splitByChar('/', device)[1]"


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


# Each node's rack: the site file's word, else that of its own telemetry, else empty.
NODES = """(SELECT node, argMax(named, (named != '', from_site)) AS rack FROM (
    SELECT node, rack AS named, 1 AS from_site FROM places WHERE kind = 'node'
    UNION ALL SELECT device, argMaxIf(rack, time, rack != '')::String, 0
    FROM inventory GROUP BY device
) GROUP BY node)"""


def part_of(owner: str) -> str:
    """A condition on `device` that the primary key can use, as it cannot one on `owner`."""
    return f"(device = {owner} OR startsWith(device, concat({owner}, '/')))"


def part_of_any(nodes: str) -> str:
    """`nodes` is a query with a column `node`. The bounds are there for the primary key."""
    return f"""device >= ifNull((SELECT min(concat(node, '/')) FROM ({nodes})), '')
    AND device < ifNull((SELECT max(concat(node, '0')) FROM ({nodes})), '')
    AND {OWNER} IN ({nodes})"""


def minutes(kind: str, metrics: Iterable[str], when: str = IN_RANGE) -> str:
    return f"rollups FINAL WHERE kind = '{kind}' AND metric IN ({listed(metrics)}) AND {when}"


def means(kind: str, metrics: Iterable[str], devices: str) -> str:
    """A table of each `step`, `device`, `metric` and `mean`.

    Steps under a minute read samples, as far back as those are kept. The rest reads rollups.
    In both, where rows share an instant, the larger value counts.
    """
    metrics, table = list(metrics), f"{kind}_samples"
    oldest = f"SELECT if(count() = 0, $__toTime, toStartOfMinute(min(time))) FROM {table}"
    return f"""(SELECT step, device, metric, sum(total) / sum(readings) AS mean FROM (
    SELECT $__timeInterval(time) AS step, device, metric, max(assumeNotNull(reading)) AS total,
        1 AS readings
    FROM {table} FINAL ARRAY JOIN [{listed(metrics)}] AS metric, [{", ".join(metrics)}] AS reading
    WHERE $__interval_s < 60 AND {IN_RANGE} AND {devices} AND reading IS NOT NULL
    GROUP BY time, device, metric
    UNION ALL SELECT $__timeInterval(time), device::String, metric::String, sum, count
    FROM {minutes(kind, metrics)} AND ($__interval_s >= 60 OR time < ({oldest})) AND {devices}
) GROUP BY step, device, metric)"""


def each_device(kind: str, metric: str, devices: str) -> str:
    return f"""SELECT step AS time, device AS series, mean AS value
    FROM {means(kind, [metric], devices)} ORDER BY time, series"""


def increases(kinds: Iterable[str], metrics: Iterable[str], devices: str = "1") -> str:
    """A table of each `minute`, `device`, `metric` and `increase` above zero, across resets.

    It is for errors: few of those counters move, and only they are put in order.
    """
    chosen = f"""kind IN ({listed(kinds)}) AND metric IN ({listed(metrics)}) AND {devices}
        AND time >= $__fromTime - 60 AND time <= $__toTime"""
    return f"""(SELECT reading.1 AS minute, device, metric,
    if(reading.2 >= before, reading.2 - before, greatest(reading.4 - before, 0) + reading.2)
        AS increase
FROM (
    SELECT device::String AS device, metric::String AS metric,
        arraySort(groupArray((time, last, min, max))) AS readings
    FROM (SELECT * FROM rollups FINAL WHERE {chosen} AND (metric, device) IN (
        SELECT metric, device FROM rollups WHERE {chosen}
        GROUP BY metric, device HAVING min(min) != max(max)))
    GROUP BY device, metric
) ARRAY JOIN readings AS reading,
    arrayPushFront(arrayPopBack(readings.2), readings[1].3) AS before
WHERE $__timeFilter(minute) AND increase > 0)"""


def rack_power(readings: str) -> str:
    """From a table of `step`, `device` and `mean`: a rack's own meter, else its shelves' sum."""
    return f"""(SELECT step, {OWNER} AS owner,
    if(countIf(device = owner) > 0, sumIf(mean, device = owner), sum(mean)) AS kw
FROM {readings} GROUP BY step, owner)"""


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
