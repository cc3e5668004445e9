"""`rackwatch export`."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from rackwatch.cli.shared import options
from rackwatch.core.errors import InputError
from rackwatch.core.times import LATEST_MS, to_iso

if TYPE_CHECKING:
    from rackwatch.core.records import Item


def command(
    output: Annotated[
        Path, Option("--output", "-o", metavar="FILE", help="Ends in .csv, .parquet or .rwt.")
    ],
    files: Annotated[
        list[Path] | None, Argument(help="Recordings to convert; stored history if omitted.")
    ] = None,
    url: options.Url = options.DEFAULT_URL,
    data_dir: options.StoppedDataDir = None,
    start: Annotated[str | None, Option(metavar="TIME", help="From this ISO 8601 time.")] = None,
    end: Annotated[str | None, Option(metavar="TIME", help="Up to just before this.")] = None,
    incident: Annotated[
        str | None, Option(metavar="ID", help="Only this incident's evidence.")
    ] = None,
    node: options.Node = None,
    rack: options.Rack = None,
    columns: options.Columns = None,
    column: options.Column = None,
    interval: options.Interval = None,
    timezone: options.Timezone = "UTC",
    date_order: options.DateOrder = None,
) -> None:
    """Write recordings or stored history as a CSV or Parquet table, or as a trace."""
    from rackwatch.cli.shared.sources import between, recorded
    from rackwatch.cli.shared.transfer import save
    from rackwatch.traces.readers.base import Hints

    start_ms = options.time_ms("--start", start, 0)
    end_ms = options.time_ms("--end", end, LATEST_MS)
    if end_ms < start_ms:
        raise InputError("--end is before --start")
    hints = options.hints(node, rack, columns, column, interval, timezone, date_order)
    items: Iterator[Item]
    if files:
        if data_dir or incident:
            raise InputError("--data-dir and --incident are for stored history, so name no files")
        if output.resolve() in [path.resolve() for path in files]:
            raise InputError(f"{output} is one of the inputs; write to another file")
        items = recorded(files, hints)
    elif hints != Hints():
        raise InputError("--node and the other helper flags describe files, and none is named")
    elif data_dir:
        items = _from_store(data_dir, start_ms, end_ms, incident)
    else:
        items = _from_service(url, start_ms, end_ms, incident)
    save(between(items, start_ms, end_ms) if start or end else items, output)


def _from_service(url: str, start_ms: int, end_ms: int, incident: str | None) -> Iterator[Item]:
    from rackwatch.api.client import Client, incident_path
    from rackwatch.cli.shared.transfer import download

    with Client(url) as client:
        if incident:
            yield from download(client, f"{incident_path(incident)}/evidence")
        else:
            yield from download(client, "history", start=to_iso(start_ms), end=to_iso(end_ms))


def _from_store(data_dir: Path, start_ms: int, end_ms: int, incident: str | None) -> Iterator[Item]:
    from rackwatch.cli.shared.sources import opened_store
    from rackwatch.core.settings.site import Site
    from rackwatch.core.topology import Topology

    site = Site()
    with opened_store(site, data_dir) as store:
        if not incident:
            yield from store.history(start_ms, end_ms)
        elif store.incident(incident):
            yield from store.evidence(incident, Topology(site))
        else:
            raise InputError(f"{data_dir}: there is no incident {incident!r}")
