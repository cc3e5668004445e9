"""`rackwatch replay`."""

import sys
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from rackwatch.cli.shared import options
from rackwatch.cli.shared.render import print_json, print_report
from rackwatch.core.errors import InputError

if TYPE_CHECKING:
    from rackwatch.core.report import Report
    from rackwatch.core.settings.site import Site
    from rackwatch.traces.readers.base import Hints


class Severity(StrEnum):
    """The choices for the least severity of incident that makes a replay exit with 1."""

    info = "info"
    warning = "warning"
    critical = "critical"


def command(
    files: Annotated[list[Path], typer.Argument(help="Recordings, in any format that we read.")],
    config: options.Config = None,
    json: options.Json = False,
    html: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Also write the incidents and their plots as one page."),
    ] = None,
    fail_on: Annotated[
        Severity | None, typer.Option(help="Exit 1 on an incident of this severity or above.")
    ] = None,
    node: options.Node = None,
    rack: options.Rack = None,
    columns: options.Columns = None,
    column: options.Column = None,
    interval: options.Interval = None,
    timezone: options.Timezone = "UTC",
    date_order: options.DateOrder = None,
) -> None:
    """Run recordings through the detectors and controller. It never pages or drains."""
    from rackwatch.cli.shared.progress import progress_on_stderr
    from rackwatch.core.findings import severity_rank
    from rackwatch.models.registry import load_site
    from rackwatch.pipeline.allocator import keep_for_reuse
    from rackwatch.traces.replay import replay_files

    keep_for_reuse()
    hints = options.hints(node, rack, columns, column, interval, timezone, date_order)
    site = load_site(config)
    if html:
        _check_html(html, files)
    with progress_on_stderr() as progress:
        report = replay_files(files, site, hints, progress)
    for warning in report.warnings:
        print(f"warning: {warning}", file=sys.stderr)
    (print_json if json else print_report)(report.to_dict())
    if html:
        _write_html(html, report, files, site, hints)
    if fail_on and any(
        severity_rank(incident.severity) >= severity_rank(fail_on.value)
        for incident in report.incidents
    ):
        raise typer.Exit(1)


def _check_html(html: Path, files: list[Path]) -> None:
    """Before the replay, which may be long."""
    if html.is_dir() or not html.parent.is_dir():
        raise InputError(f"--html {html}: name a file in a directory that exists")
    if html.is_file() and html.suffix.lower() not in (".html", ".htm") and html.stat().st_size:
        raise InputError(f"--html {html}: that would overwrite it; give a name that ends in .html")
    for path in files:
        if path.exists() and not path.is_file() and not path.is_dir():
            raise InputError(f"{path}: --html reads it twice, so save it to a file first")


def _write_html(
    html: Path, report: "Report", files: list[Path], site: "Site", hints: "Hints"
) -> None:
    from rackwatch.api.console.report import render_report
    from rackwatch.core.names import renamed
    from rackwatch.core.topology import Topology
    from rackwatch.traces.readers.detect import read_file

    def reported_already(_: object) -> None:
        pass

    read = (read_file(path, hints, reported_already, reported_already) for path in files)
    items = (renamed(item, report.renames) for each in read for item in each)
    page = render_report(report, [path.name for path in files], items, Topology(site))
    try:
        html.write_text(page, "utf-8")
    except OSError as error:
        raise InputError(f"--html {html}: {error.strerror}") from None
    print(f"Wrote {html}.", file=sys.stderr)
