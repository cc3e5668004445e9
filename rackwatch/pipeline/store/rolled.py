"""SQL that sums up a range of rollups: from hours where those serve, and else from minutes.

Every reader of a long range goes through here, the dashboards too. It words its keys and figures
once, in the columns of `hourly_rollups`, and a minute is read as an hour that has only that minute.
"""

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

_MINUTE = "toMinute(time)"
_HAS_RATE = "count > 1 AND last = max"  # Else the counter was reset.

AS_AN_HOUR = {
    "minutes": f"bitShiftLeft(toUInt64(1), {_MINUTE})",
    "sum_of_means": "sum / count",
    "min_mean": "toFloat32(sum / count)",
    "max_mean": "toFloat32(sum / count)",
    "mask_minutes": "mapFromArrays(masks.keys, arrayMap(n -> n / count, masks.values))",
    "first_min": "min",
    "first_max": "max",
    "first_last": "last",
    "later_increase": "toFloat64(0)",
    "sum_of_rates": f"if({_HAS_RATE}, (max - min) * count / (count - 1) / 60, 0)",
    "rated_minutes": f"bitShiftLeft(toUInt64({_HAS_RATE}), {_MINUTE})",
    **dict.fromkeys(("first_time", "last_time", "last_rise_time"), "time"),
}
_OF_AN_HOUR = {
    f"{which}_time": f"time + 60 * {which}_minute" for which in ("first", "last", "last_rise")
}
_MERGE_THEMSELVES = ("sum", "min", "max", "groupBitOr")

# What `increases` needs of a counter, as a figure of each device and metric.
READINGS = (
    "groupArray((first_time, first_min, first_max, first_last, last_rise_time, later_increase,"
    " last))"
)


class Source(NamedTuple):
    """Rows of one table."""

    rows: str  # What follows FROM.
    names: Mapping[str, str]  # SQL for the columns that it lacks. Each may use those before it.

    def with_names(self, **more: str) -> "Source":
        return Source(self.rows, {**self.names, **more})


def within_a_step(step_ms: int | str, offset_ms: int = 0) -> str:
    """The condition that all minutes of an hour, put off by `offset_ms`, fall in one step."""
    return f"(toInt64(time) * 1000 + {offset_ms}) % ({step_ms}) + 3540000 < {step_ms}"


def seconds(at_ms: int) -> str:
    """SQL for the first whole second at or after a time."""
    return f"toDateTime({min(max(0, -(-at_ms // 1000)), 2**32 - 1)}, 'UTC')"


def minutes(series: str, start: str, end: str, where: str = "1", final: bool = True) -> Source:
    """The minutes that start from `start` up to just before `end`.

    `series` is a condition on `metric`, `device` and `time` alone, and `where` one on any column.
    """
    return Source(_rows("rollups", series, start, end, where, final), AS_AN_HOUR)


def rollups(
    series: str, start: str, end: str, where: str = "1", final: bool = True, fits: str = "1"
) -> list[Source]:
    """As `minutes`, but an hour stands in for its minutes if it has taken in all their changes,
    lies wholly in the range, and meets `fits`, which is a condition on its `time`.

    `where` must hold for an hour if it does for a minute of it that counts. With `final` off, a
    minute or an hour that was rolled up again may be read twice.
    """
    # The hours that serve, their first start and last end, and the hours between that do not.
    serving = f"""(SELECT (groupArray(toUInt32(time)) AS ready, toUInt32(min(time)) AS since,
        toUInt32(max(time) + 3600 * (count() > 0)) AS until,
        arrayFilter(hour -> NOT has(ready, hour), range(since, until, 3600)))
    FROM (SELECT time FROM rollup_changes FINAL WHERE time >= {start} AND time < {end}
        AND toInt64(time) + 3540 < toInt64({end}) AND {fits} GROUP BY time HAVING min(done)))"""
    rest = "(time < serving.2 OR time >= serving.3 OR toStartOfHour(time) IN serving.4)"
    # Minutes come first, so that the hours are opened only after they were found to be ready.
    return [
        Source(
            _rows("rollups", f"{series} AND {rest}", start, end, where, final),
            {**AS_AN_HOUR, "serving": serving},
        ),
        Source(
            _rows("hourly_rollups", f"{series} AND time IN serving.1", start, end, where, final),
            {**_OF_AN_HOUR, "serving": serving},
        ),
    ]


def _rows(table: str, series: str, start: str, end: str, where: str, final: bool) -> str:
    return f"""{table}{" FINAL" * final}
    PREWHERE time >= {start} AND time < {end} AND {series} WHERE {where}"""


def select(source: Source, columns: Mapping[str, str], group_by: Iterable[str] = ()) -> str:
    """A query of one source. `columns` has the SQL for each name."""
    text = f"SELECT {_listed(columns)}\n    FROM {source.rows}"
    text += f"\n    GROUP BY {keys}" if (keys := ", ".join(group_by)) else ""
    used: dict[str, str] = {}
    for name, sql in reversed(list(source.names.items())):
        if re.search(rf"\b{name}\b", " ".join([text, *used.values()])):
            used[name] = sql
    # Enclosed, or the names of a union's first query would hold in the others too.
    return f"SELECT * FROM (WITH {_listed(used)}\n    {text})" if used else text


def summed_up(
    sources: Sequence[Source], keys: Mapping[str, str], figures: Mapping[str, str]
) -> str:
    """A table with a row for each value of the keys. Each figure is one call of an aggregate.

    Each source is grouped by itself, so that on a cluster the shards do that work.
    """
    if len(sources) == 1:
        return f"({select(sources[0], {**keys, **figures}, keys)})"
    partial, merged = {}, {}
    for name, figure in figures.items():
        function, _, rest = figure.partition("(")
        if function in _MERGE_THEMSELVES:
            partial[f"{name}_part"], merged[name] = figure, f"{function}({name}_part)"
        else:
            parameters = f"({rest.partition(')(')[0]})" if ")(" in rest else ""
            partial[f"{name}_part"] = f"{function}State({rest}"
            merged[name] = f"{function}Merge{parameters}({name}_part)"
    parts = "\n    UNION ALL ".join(select(each, {**keys, **partial}, keys) for each in sources)
    whole = Source(f"({parts})", {})
    return f"({select(whole, {**{key: key for key in keys}, **merged}, keys)})"


def _listed(columns: Mapping[str, str]) -> str:
    return ", ".join(sql if sql == name else f"{sql} AS {name}" for name, sql in columns.items())


def minutes_by_hour(first_hour: int, beyond_hour: int, where: str = "1") -> str:
    """A figure: for each of these hours since the epoch, a bit for each minute with a rollup."""
    hour = "intDiv(toUInt32(time), 3600)"
    return f"groupBitOrResampleIf({first_hour}, {beyond_hour}, 1)(minutes, {hour}, {where})"


def increase(before: str, last: str, highest: str) -> str:
    """SQL for a counter's increase in a minute. One that has fallen was reset, and counts on."""
    return f"if({last} >= {before}, {last} - {before}, greatest({highest} - {before}, 0) + {last})"


def increases(counters: str) -> str:
    """A table of `device`, `metric`, `minute` and `increase`, from one with their `readings`.

    What came after an hour's first minute is given as one, at the last minute that had any.
    """
    return f"""(SELECT device, metric, rise.1 AS minute, rise.2 AS increase
FROM (SELECT device, metric, arraySort(each -> each.1, readings) AS ordered FROM {counters})
ARRAY JOIN arrayConcat(
    arrayMap((each, before) -> (each.1, {increase("before", "each.4", "each.3")}),
        ordered, arrayPushFront(arrayPopBack(ordered.7), ordered[1].2)),
    arrayFilter(later -> later.2 > 0, arrayZip(ordered.5, ordered.6))) AS rise)"""
