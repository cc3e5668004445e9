"""`rackwatch accept`."""

import json
import signal
import sys
import time
from collections.abc import Collection
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal
from urllib.parse import quote

from typer import Argument, Exit, Option

from rackwatch.cli.shared import options
from rackwatch.cli.shared.render import counted
from rackwatch.core.errors import InputError, UnavailableError
from rackwatch.core.repairs import EXIT_NOT_RUN

if TYPE_CHECKING:
    from rackwatch.api.client import Client
    from rackwatch.core.settings.site import Site

_Format = Literal["text", "json", "html"]

_EXITS = {"passed": 0, "failed": 1, "not_run": EXIT_NOT_RUN}
_EXIT_INTERRUPTED = 130
_SUFFIXES: dict[str, _Format] = {".json": "json", ".html": "html", ".htm": "html"}
_POLL_S = 2
_PATIENCE_S = 600  # For the detectors, or for a service that is restarting.
_LATE_S = 60  # For the last readings of a node.


def command(
    rack: Annotated[str, Argument(metavar="RACK", help="A rack of the site file.")],
    config: Annotated[Path, Option("--config", metavar="FILE", help="The site file.")],
    url: options.Url = options.DEFAULT_URL,
    in_service: Annotated[
        bool, Option("--in-service", help="Also test idle nodes that can be given jobs.")
    ] = False,
    form: Annotated[
        _Format | None, Option("--format", help="By default text, or what -o's name ends in.")
    ] = None,
    as_json: options.Json = False,
    output: Annotated[
        Path | None, Option("--output", "-o", metavar="FILE", help="Write the report there.")
    ] = None,
) -> None:
    """Load all of a new or serviced rack's nodes at once, and pass or fail each.

    It exits 0 if all passed, 1 if any failed, and 75 if none failed but some did not run.
    """
    from rackwatch.api.client import Client
    from rackwatch.models.registry import load_site
    from rackwatch.traces import sections
    from rackwatch.traces.acceptance import tables

    if as_json and form not in (None, "json"):
        raise InputError(f"give --json or --format {form}, not both")
    form = "json" if as_json else form or _SUFFIXES.get(Path(output or "").suffix.lower(), "text")
    if output and (output.is_dir() or not output.parent.is_dir()):
        raise InputError(f"{output}: give a file in a directory that exists")
    site = load_site(config)
    for number in (signal.SIGTERM, signal.SIGHUP):  # The checks would outlive this process.
        if signal.getsignal(number) == signal.SIG_DFL:
            signal.signal(number, signal.default_int_handler)
    try:
        with Client(url) as client:
            report = _test(site, rack, client, in_service)
    except KeyboardInterrupt:
        _tell("Interrupted. The checks were stopped, and nothing was judged.")
        raise Exit(_EXIT_INTERRUPTED) from None
    heading = tables.heading(report)
    if form == "json":
        text = json.dumps(report, indent=2) + "\n"
    else:
        text = (sections.as_html if form == "html" else sections.as_text)(
            heading, tables.sections(report)
        )
    try:
        if output:
            output.write_text(text, encoding="utf-8")
    except OSError as error:  # The test took too long for its report to be lost.
        print(text, end="")
        raise InputError(f"{output}: {error.strerror}") from None
    print(f"{heading}. Wrote {output}.\n" if output else text, end="")
    raise Exit(_EXITS[report["verdict"]])


def _tell(text: str) -> None:
    print(text, file=sys.stderr)


def _test(site: "Site", name: str, client: "Client", in_service: bool) -> dict[str, Any]:
    from rackwatch.control.adapters.protocols import Refused
    from rackwatch.control.adapters.schedulers import build_scheduler
    from rackwatch.control.adapters.tasks import build_performers
    from rackwatch.core.settings.base import unknown
    from rackwatch.core.topology import Topology
    from rackwatch.traces.acceptance import checks, verdicts

    topology = Topology(site)
    if not (rack := topology.racks.get(name)):
        raise InputError(unknown("rack", name, topology.racks))
    runs_it = topology.scheduler_of(name)
    scheduler = build_scheduler(site, runs_it)
    if not (check := build_performers(site, scheduler, runs_it).get("check")):
        key = f"schedulers.{runs_it}" if runs_it in site.schedulers else "actions"
        raise InputError(f"the site has no check: set {key}.run_on_node or actions.release.check")
    path = f"loads/{quote(name, safe='')}"
    load = client.get(path)  # It tells the time by the service's clock.
    if set(load["nodes"]) != set(rack.nodes):
        raise InputError(f"the service has other nodes in {name}; give it this site file first")
    try:
        plan = checks.plan(topology, rack, scheduler, client.items("drains", open=True), in_service)
    except Refused as error:
        raise UnavailableError(f"the scheduler's state is not known: {error}") from None
    results = {}
    if plan.tested:
        left = f", and leaving {len(plan.refused)} out" if plan.refused else ""
        _tell(f"Checking {counted(len(plan.tested), 'node')} at once{left}. Ctrl-C stops them.")
        results = checks.run(check, plan.tested, site.actions.release.check_timeout_s, runs_it)
        _tell("The checks have ended. Waiting for the detectors to judge their load.")
        passed = [node for node, result in results.items() if result.ending == "done"]
        load = _judged(client, path, load["end"], passed)
    return verdicts.decide(results, plan.refused, load)


def _judged(client: "Client", path: str, start: str, passed: Collection[str]) -> dict[str, Any]:
    """The load until now, once the detectors have judged it or it is no use to wait."""
    began_s, end = time.monotonic(), None
    while True:
        waited_s = time.monotonic() - began_s
        try:
            load: dict[str, Any] = client.get(path, start=start, end=end)
        except UnavailableError as error:
            if waited_s >= _PATIENCE_S:
                raise
            _tell(f"Trying again: {error}")
        else:
            end, gpus = load["end"], [load["nodes"][node]["gpus"] for node in passed]
            is_whole = all(own and all(gpu["read_to_the_end"] for gpu in own) for own in gpus)
            is_judged = not load["not_judged"] and (is_whole or waited_s >= _LATE_S)
            if is_judged or waited_s >= _PATIENCE_S:
                return load
        time.sleep(_POLL_S)
