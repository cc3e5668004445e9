"""`rackwatch simulate`."""

from __future__ import annotations

import json
import sys
import threading
from collections.abc import Iterator
from contextlib import closing
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from rackwatch.cli.shared.render import counted
from rackwatch.core.errors import InputError
from rackwatch.core.times import now_ms, to_ms

if TYPE_CHECKING:
    from rackwatch.traces.simulator import Simulation

LABELS_VERSION = 1


def command(
    output: Annotated[
        Path | None,
        Option("--output", "-o", metavar="FILE", help="Ends in .rwt, .csv or .parquet."),
    ] = None,
    to: Annotated[
        str | None,
        Option(metavar="URL", help="Send live to this service, which must not be a real site's."),
    ] = None,
    profile: Annotated[
        str, Option(metavar="NAME", help="gb200-nvl72, gb300-nvl72 or hgx-8.")
    ] = "gb200-nvl72",
    cooling: Annotated[
        str | None,
        Option(metavar="NAME", help="air or liquid. Only hgx-8 can have air, and has by default."),
    ] = None,
    cdu_mode: Annotated[
        str,
        Option(metavar="NAME", help="What the CDUs hold: speed, flow, pressure or delta-t."),
    ] = "speed",
    all_metrics: Annotated[
        bool, Option("--all-metrics", help="Every GPU metric, tensor activity among them.")
    ] = False,
    racks: Annotated[int, Option(metavar="COUNT", help="How many racks.")] = 1,
    duration: Annotated[float, Option(metavar="SECONDS", help="The run's length.")] = 600,
    interval: Annotated[float, Option(metavar="SECONDS", help="Time between samples.")] = 1,
    seed: Annotated[int, Option(metavar="NUMBER", help="The same seed gives the same run.")] = 0,
    start: Annotated[
        str | None,
        Option(
            metavar="TIME",
            help="ISO 8601; UTC unless it names a zone. 2026-01-01 by default, or now with --to.",
        ),
    ] = None,
    fault: Annotated[
        list[str] | None,
        Option(
            metavar="FAULT",
            help="NAME[:TARGET][@SECONDS][+DURATION][=SIZE], such as low-flow:r01@120=0.6. "
            "May be repeated. An unknown name lists them all.",
        ),
    ] = None,
    site_out: Annotated[
        Path | None, Option(metavar="FILE", help="Write the matching site file.")
    ] = None,
    labels_out: Annotated[
        Path | None, Option(metavar="FILE", help="Write what really happened, as JSON.")
    ] = None,
) -> None:
    """Make a trace of a simulated cluster, or send one live, with faults if you name some."""
    from rackwatch.traces.simulator import Fault, Scenario, Simulation
    from rackwatch.traces.simulator.scenario import DEFAULT_START_MS

    if bool(output) == bool(to):
        raise InputError("give either --output FILE or --to URL")
    start_ms = _start_ms(start) if start else now_ms() if to else DEFAULT_START_MS
    faults = tuple(map(Fault.parse, fault or ()))
    scenario = Scenario(
        profile,
        racks,
        duration,
        interval,
        seed,
        start_ms,
        faults,
        all_metrics=all_metrics,
        cooling=cooling,
        cdu_mode=cdu_mode,
    )
    simulation = Simulation(scenario)
    _check_destinations([path for path in (output, site_out, labels_out) if path])
    if site_out:
        _write_text(site_out, simulation.site_yaml)
    if output:
        _write(simulation, output)
    elif to:
        _send(simulation, to)
    if labels_out:
        labels = [label.to_dict() for label in simulation.labels]
        document = {"version": LABELS_VERSION, "labels": labels}
        _write_text(labels_out, json.dumps(document, indent=2) + "\n")


def _write(simulation: Simulation, output: Path) -> None:
    from rackwatch.cli.shared.progress import progress_on_stderr
    from rackwatch.core.records import Item
    from rackwatch.traces import export

    with progress_on_stderr() as progress:

        def items() -> Iterator[Item]:
            for item in simulation.run():
                progress("Simulating", simulation.elapsed_s / simulation.scenario.duration_s)
                yield item

        written = export.write(items(), output)
    print(
        f"Wrote {counted(written.samples, 'simulated sample')} and "
        f"{counted(written.events, 'event')} to {output}."
    )
    if written.sidecar:
        print(f"Events and inventory are in {written.sidecar}; replay both.", file=sys.stderr)


def _send(simulation: Simulation, url: str) -> None:
    from rackwatch.api.tokens import ca_file, read_token
    from rackwatch.collectors.http_sink import HttpSink
    from rackwatch.core import frames
    from rackwatch.core.settings.agent import KAFKA, AgentSettings
    from rackwatch.core.settings.base import parse
    from rackwatch.traces.simulator.live import live

    if parse(AgentSettings, {"to": url}).to == KAFKA:
        raise InputError("--to: give the URL of a service that has the `api` role")
    with closing(HttpSink(url, lambda: read_token(None), ca_file())) as sink:
        gpus = counted(len(simulation.cluster.gpus), "simulated GPU")
        print(f"Sending {gpus} to {url}.", file=sys.stderr)
        for items in live(simulation, simulation.scenario.duration_s, threading.Event()):
            sink.send([frame for item in items for frame in frames.encode(item)])


def _start_ms(text: str) -> int:
    try:
        moment = datetime.fromisoformat(text)
    except ValueError:
        raise InputError(f"--start {text}: write ISO 8601, such as 2026-03-01T12:00:00Z") from None
    return to_ms(moment.replace(tzinfo=moment.tzinfo or UTC))


def _check_destinations(paths: list[Path]) -> None:
    """Before the run, which may be long."""
    if len({path.resolve() for path in paths}) < len(paths):
        raise InputError("--output, --site-out and --labels-out must name different files")
    for path in paths:
        if not path.parent.is_dir():
            raise InputError(f"{path}: there is no directory {path.parent}")


def _write_text(path: Path, text: str) -> None:
    try:
        path.write_text(text)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None
