"""`rackwatch backtest`."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import ExitStack, closing
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from rackwatch.cli.shared import options
from rackwatch.cli.shared.render import Json, caveat, counted, print_coverage, print_json, say
from rackwatch.core.errors import InputError
from rackwatch.core.times import LATEST_MS, now_ms, to_iso

if TYPE_CHECKING:
    from rackwatch.core.settings.site import Site
    from rackwatch.traces.backtest import Stretches
    from rackwatch.traces.readers.base import Hints, Warn

_DEFAULT_SINCE = "7d"
_STORE_STRETCH_MS = 3_600_000
_TOTALS = {
    "incidents": "Incidents",
    "pages": "Pages",
    "drains": "Drains",
    "blocked_drains": "Drains that a guard blocked",
    "node_hours_out": "Node-hours out of service",
    "gpu_hours_out": "GPU-hours out of service",
}


def command(
    files: Annotated[
        list[Path] | None, Argument(help="Recordings; stored history if omitted.")
    ] = None,
    baseline: Annotated[
        Path | None, Option(metavar="FILE", help="The site file to compare with; else defaults.")
    ] = None,
    config: Annotated[Path | None, Option(metavar="FILE", help="The site file to try.")] = None,
    url: options.Url = options.DEFAULT_URL,
    data_dir: options.StoppedDataDir = None,
    prometheus: Annotated[
        str | None, Option(metavar="URL", help="Read a Prometheus server, not --url.")
    ] = None,
    since: Annotated[
        str | None,
        Option(metavar="DURATION", help=f"How far back, such as 30d. [default: {_DEFAULT_SINCE}]"),
    ] = None,
    start: Annotated[str | None, Option(metavar="TIME", help="From this ISO 8601 time.")] = None,
    end: Annotated[str | None, Option(metavar="TIME", help="Up to just before this.")] = None,
    json: options.Json = False,
    node: options.Node = None,
    rack: options.Rack = None,
    columns: options.Columns = None,
    column: options.Column = None,
    interval: options.Interval = None,
    timezone: options.Timezone = "UTC",
    date_order: options.DateOrder = None,
) -> None:
    """Compare two configurations on history. It never pages or drains."""
    from rackwatch.cli.shared.progress import progress_on_stderr
    from rackwatch.cli.shared.sources import between
    from rackwatch.cli.shared.transfer import warn
    from rackwatch.models.registry import load_site
    from rackwatch.traces.backtest import backtest
    from rackwatch.traces.readers import kernel_log
    from rackwatch.traces.readers.base import Hints
    from rackwatch.traces.readers.detect import TextReader, read_file

    if sum(map(bool, (files, data_dir, prometheus))) > 1:
        raise InputError("give one history: files, --data-dir or --prometheus")
    hints = options.hints(node, rack, columns, column, interval, timezone, date_order)
    span = _span(since, start, end, bool(files))
    before, after = load_site(baseline), load_site(config)
    warnings: list[str] = []
    readers: list[TextReader] = []

    def note(text: str) -> None:
        warnings.append(text)
        warn(text)  # At once, since it may explain an error that follows.

    with ExitStack() as held:
        show = held.enter_context(progress_on_stderr())
        history: Stretches
        if files:
            hints = replace(hints, kernel_patterns=after.kernel_patterns)
            read = (read_file(path, hints, note, lambda _: None, readers.append) for path in files)
            history = [between(chain.from_iterable(read), *span)]
        elif prometheus:
            history = _from_prometheus(prometheus, before, after, hints, span, note, show, held)
        elif hints != Hints():
            raise InputError("--node and the other helper flags describe files, and none is named")
        else:
            history = _from_store(url, data_dir, after, span, show, held)
        result = backtest(history, before, after, warnings, lambda: readers.count(kernel_log))
    if json:
        print_json(result)
    else:
        _print(result, compared=before != after)


def _span(since: str | None, start: str | None, end: str | None, files: bool) -> tuple[int, int]:
    if since and start:
        raise InputError("give --since or --start, not both")
    whole = files and not since
    end_ms = options.time_ms("--end", end, LATEST_MS if whole else now_ms())
    back_ms = round(1000 * options.seconds("--since", since or _DEFAULT_SINCE))
    start_ms = options.time_ms("--start", start, 0 if whole else max(0, end_ms - back_ms))
    if end_ms <= start_ms:
        raise InputError("the history must end after it starts; check --since, --start and --end")
    return start_ms, end_ms


def _from_prometheus(
    url: str,
    baseline: Site,
    candidate: Site,
    hints: Hints,
    span: tuple[int, int],
    warn: Warn,
    show: Callable[[str, float], None],
    held: ExitStack,
) -> Stretches:
    from rackwatch.collectors.sources.endpoints import endpoints
    from rackwatch.core.settings.base import parse
    from rackwatch.core.settings.sources import FederateSettings
    from rackwatch.traces.backtest import in_stretches
    from rackwatch.traces.prometheus_server import PrometheusServer

    parse(FederateSettings, {"url": url}, ["--prometheus"])
    [settings] = endpoints(FederateSettings, candidate.agent.federate, [url])
    server = held.enter_context(closing(PrometheusServer(settings, hints, warn)))
    server.survey(*span, [*baseline.site_rules, *candidate.site_rules])
    return in_stretches(server.read, *span, server.stretch_ms, show)


def _from_store(
    url: str,
    data_dir: Path | None,
    site: Site,
    span: tuple[int, int],
    show: Callable[[str, float], None],
    held: ExitStack,
) -> Stretches:
    from rackwatch.api.client import Client
    from rackwatch.cli.shared.sources import own_store
    from rackwatch.cli.shared.transfer import download
    from rackwatch.traces.backtest import in_stretches

    # A span of years is mostly past retention, so its stretches may be long.
    length_ms = max(_STORE_STRETCH_MS, (span[1] - span[0]) // 1000)
    if store := held.enter_context(own_store(site, data_dir)):
        return in_stretches(store.history, *span, length_ms, show)
    client = held.enter_context(Client(url))
    return in_stretches(
        lambda start, end: download(client, "history", start=to_iso(start), end=to_iso(end)),
        *span,
        length_ms,
        show,
    )


def _print(result: Json, compared: bool) -> None:
    for heading in ("new", "gone") if compared else ("unchanged",):
        for incident in result[heading]:
            _print_incident(heading if compared else "found", incident)
    for change in result["changed"]:
        _print_incident("changed", change["candidate"])
        for field in change["fields"]:
            was, now = (_shown(change[side], field) for side in ("baseline", "candidate"))
            say(f"         {field}: {was} -> {now}")
    for incident in result["shadow"]:
        _print_incident("shadow", incident)
    samples, gpus = counted(result["samples"], "sample"), counted(result["gpus"], "GPU")
    print_coverage(result["coverage"])
    span = f"{result['start'][:19]}Z to {result['end'][:19]}Z"
    say(f"Read {samples} of {gpus}, {span}{caveat(result['coverage'])}.")
    if compared:
        say(f"{'':28}{'baseline':>12}{'candidate':>12}{'change':>12}", bold=True)
    for key, label in _TOTALS.items():
        before, after = result["baseline"][key], result["candidate"][key]
        form = ",.2f" if "hours" in key else ","
        more = f"{after:12{form}}{after - before:+12{form}}" if compared else ""
        say(f"{label:28}{before:12{form}}{more}")
    if compared:
        counts = (f"{len(result[each])} {each}" for each in ("new", "gone", "changed", "unchanged"))
        say(f"Incidents: {', '.join(counts)}.", bold=True)


def _print_incident(heading: str, incident: Json) -> None:
    named = "  ".join(incident[field] for field in ("severity", "kind", "target"))
    say(f"{heading.upper():8} {incident['opened_at'][:19]}Z  {named}", bold=True)
    say(f"         {incident['summary']}")


def _shown(incident: Json, field: str) -> str:
    if field == "actions":
        told = (
            f"{a['type']} {a['target']} {a['status']} {a['at'][11:19]}" for a in incident[field]
        )
        return ", ".join(told) or "none"
    return str(len(incident[field]) if field == "members" else incident[field] or "never")
