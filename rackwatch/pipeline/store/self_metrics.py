"""The service's own lags and rates, in the table `vitals`."""

from collections.abc import Sequence

from rackwatch.pipeline.store.database import Database

Row = tuple[str, str, float]  # A worker, a metric and its value.


def write(database: Database, time_ms: int, process: str, rows: Sequence[Row]) -> None:
    database.command(
        """INSERT INTO vitals (time, process, worker, metric, value)
        SELECT toDateTime({time_s:UInt32}), {process:String}, row.1, row.2, row.3
        FROM (SELECT arrayJoin({rows:Array(Tuple(String, String, Float64))}) AS row)""",
        time_s=time_ms // 1000,
        process=process,
        rows=rows,
    )
