"""`rackwatch demo`: simulated racks, live, through the real service."""

from __future__ import annotations

import logging
import math
import queue
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from rackwatch.cli.shared.render import counted, print_incident, say
from rackwatch.core.errors import InputError, UnavailableError
from rackwatch.core.times import now_ms, to_iso

if TYPE_CHECKING:
    from rackwatch.pipeline.service import Service
    from rackwatch.traces.simulator import Simulation

_POLL_S = 0.25
_ORDER = ("drain", "repair", "check", "release")  # The actions that are printed.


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
    """Watch a simulated cluster with four faults and a repair, live, on the embedded stack."""
    from rackwatch.api.server import serve
    from rackwatch.pipeline.service import Service
    from rackwatch.traces.simulator.demo import stage
    from rackwatch.traces.simulator.stand_ins import StandIns

    if duration is not None and not duration > 0:
        raise InputError(f"--duration {duration:g}: give a number of seconds above 0")
    if data_dir and data_dir.is_dir() and any(data_dir.iterdir()):
        raise InputError(
            f"{data_dir} is not empty, and simulated data must not mix with other data; "
            "name a new directory"
        )
    simulation, site = stage(now_ms())
    adapters = StandIns(simulation).adapters
    # It would log each incident too, and warn that the site names no pager.
    logging.getLogger("rackwatch").setLevel(logging.ERROR)
    stop = threading.Event()
    urls: queue.SimpleQueue[str] = queue.SimpleQueue()
    with ExitStack() as stack:
        if data_dir is None:
            temporary = tempfile.TemporaryDirectory(prefix="rackwatch-demo-")
            data_dir = Path(stack.enter_context(temporary))
        service = Service(site, data_dir, connect=lambda _: adapters)
        pool = stack.enter_context(ThreadPoolExecutor(1, "demo"))
        show = pool.submit(_show, service, simulation, urls, duration or math.inf, stop)
        show.add_done_callback(lambda _: stop.set())
        stack.callback(stop.set)
        serve(service, listen, on_ready=urls.put, stop=stop)
    show.result()


def _show(
    service: Service,
    simulation: Simulation,
    urls: queue.SimpleQueue[str],
    duration_s: float,
    stop: threading.Event,
) -> None:
    from rackwatch.traces.simulator.live import live

    while urls.empty():
        if stop.wait(_POLL_S):
            return
    _introduce(simulation, urls.get())
    past_s = (now_ms() - simulation.scenario.start_ms) / 1000
    shown: set[tuple[object, ...]] = set()
    try:
        for items in live(simulation, past_s + duration_s, stop, max_step_s=past_s):
            service.ingest.send(items)
            _print_news(service, shown)
    except UnavailableError:
        if not stop.wait(_POLL_S):  # Otherwise the service closed under us, as it was asked to.
            raise


def _introduce(simulation: Simulation, url: str) -> None:
    from rackwatch.traces.simulator import FAULT_TYPES

    racks = counted(simulation.scenario.racks, "GB200 NVL72 rack")
    gpus = counted(len(simulation.cluster.gpus), "GPU")
    jobs = counted(len(simulation.jobs.running(0)), "job")
    say(f"All data here is simulated: {racks}, {gpus}, {jobs}.", bold=True)
    say("So are the scheduler, the pager, the reboot and the check. Nothing touches this machine.")
    say(f"The console is at {url}/ and Ctrl-C stops the demo.")
    say("Rackwatch is not told of these faults. Expect three within a minute, then the last:")
    for fault in simulation.scenario.faults:
        say(f"  {fault.target:<10} {FAULT_TYPES[fault.name].meaning}")
    say("The node that loses a GPU is drained, rebooted, checked and back within two minutes.")
    say("The drain of the blocked rack waits for you to approve or reject it in the console.")
    say("")


def _print_news(service: Service, shown: set[tuple[object, ...]]) -> None:
    """Prints each incident when it opens or gets worse, and a line for each action's status."""

    def is_news(*what: object) -> bool:
        is_new = what not in shown
        shown.add(what)
        return is_new

    # These are read first, so that none is printed before its incident.
    actions = [each for each in service.store.actions().items if each.type in _ORDER]
    for incident in reversed(service.store.incidents(open_only=True).items):
        if is_news(incident.id, incident.kind, incident.severity):
            print_incident(incident.to_dict())
    for action in sorted(actions, key=lambda each: (each.at_ms, _ORDER.index(each.type))):
        if is_news(action.id, action.status):
            at = to_iso(action.at_ms)[11:19]
            say(f"{at}Z  {action.type:<7}  {action.target}: {action.status}; {action.reason}")
            say("")
