"""`rackwatch demo`: simulated racks, live, through the real service."""

from __future__ import annotations

import logging
import math
import queue
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from rackwatch.cli.shared.render import counted, print_incident, say
from rackwatch.core.errors import InputError, UnavailableError
from rackwatch.core.times import now_ms

if TYPE_CHECKING:
    from rackwatch.pipeline.service import Service
    from rackwatch.traces.simulator import Scenario

_RACKS = 4
_HISTORY_S = 150  # Sent at once, so that there is a healthy past to compare with.
_FAULTS = (
    # Heat takes a while to build up, so two of them start just before the live part.
    f"thermal-throttle:n004/gpu1@{_HISTORY_S - 20}",
    f"ecc-uncorrected:n025/gpu2@{_HISTORY_S + 3}",
    f"low-flow:r03@{_HISTORY_S - 10}",
)
_POLL_S = 0.25


def command(
    listen: Annotated[
        str | None,
        Option(metavar="HOST:PORT", help="The API's address; 127.0.0.1:8460 if omitted."),
    ] = None,
    data_dir: Annotated[
        Path | None, Option(metavar="DIR", help="An empty directory to keep the data in.")
    ] = None,
    duration: Annotated[
        float | None, Option(metavar="SECONDS", help="Stop after this long, not on Ctrl-C.")
    ] = None,
) -> None:
    """Watch a simulated cluster with three faults, live, on the embedded stack."""
    from rackwatch.api.server import serve
    from rackwatch.pipeline.service import Service
    from rackwatch.traces.simulator import Fault, Scenario, Simulation

    if duration is not None and not duration > 0:
        raise InputError(f"--duration {duration:g}: give a number of seconds above 0")
    if data_dir and data_dir.is_dir() and any(data_dir.iterdir()):
        raise InputError(
            f"{data_dir} is not empty, and simulated data must not mix with other data; "
            "name a new directory"
        )
    scenario = Scenario(racks=_RACKS, faults=tuple(map(Fault.parse, _FAULTS)), churn=0)
    logging.getLogger("rackwatch").setLevel(logging.WARNING)  # It would log each incident too.
    stop = threading.Event()
    urls: queue.SimpleQueue[str] = queue.SimpleQueue()
    with ExitStack() as stack:
        if data_dir is None:
            temporary = tempfile.TemporaryDirectory(prefix="rackwatch-demo-")
            data_dir = Path(stack.enter_context(temporary))
        service = Service(Simulation(scenario).site, data_dir)
        pool = stack.enter_context(ThreadPoolExecutor(1, "demo"))
        show = pool.submit(_show, service, scenario, urls, duration or math.inf, stop)
        show.add_done_callback(lambda _: stop.set())
        stack.callback(stop.set)
        serve(service, listen, on_ready=urls.put, stop=stop)
    show.result()


def _show(
    service: Service,
    scenario: Scenario,
    urls: queue.SimpleQueue[str],
    duration_s: float,
    stop: threading.Event,
) -> None:
    from rackwatch.traces.simulator import FAULT_TYPES, Simulation
    from rackwatch.traces.simulator.live import live

    while urls.empty():
        if stop.wait(_POLL_S):
            return
    simulation = Simulation(replace(scenario, start_ms=now_ms() - 1000 * _HISTORY_S))
    gpus = counted(len(simulation.cluster.gpus), "GPU")
    jobs = counted(len(set(map(simulation.job_gpus, simulation.cluster.gpus))), "job")
    say(f"All data here is simulated: {_RACKS} GB200 NVL72 racks, {gpus}, {jobs}.", bold=True)
    say(f"The console is at {urls.get()}/ and Ctrl-C stops the demo.")
    say("Rackwatch is not told of these faults. Expect an incident for each within a minute:")
    for fault in scenario.faults:
        say(f"  {fault.target:<10} {FAULT_TYPES[fault.name].meaning}")
    say("")
    shown: set[tuple[object, ...]] = set()
    try:
        for items in live(simulation, _HISTORY_S + duration_s, stop, max_step_s=_HISTORY_S):
            service.ingest.send(items)
            _print_news(service, shown)
    except UnavailableError:
        if not stop.wait(_POLL_S):  # Otherwise the service closed under us, as it was asked to.
            raise


def _print_news(service: Service, shown: set[tuple[object, ...]]) -> None:
    """Prints an incident again only if it has got worse or led to another action."""
    incidents = service.store.incidents(open_only=True).items
    actions = service.store.actions().items
    for incident in reversed(incidents):
        own = [action for action in reversed(actions) if action.incident == incident.id]
        news = (incident.id, incident.kind, incident.severity, len(own))
        if news not in shown:
            shown.add(news)
            print_incident(incident.to_dict(), [action.to_dict() for action in own])
