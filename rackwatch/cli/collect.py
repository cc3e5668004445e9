"""`rackwatch collect`."""

from __future__ import annotations

import logging
import os
import signal
import sys
import threading
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from rackwatch.cli.shared import node as shared
from rackwatch.cli.shared import options
from rackwatch.cli.shared.render import counted, print_json, say
from rackwatch.core.errors import InputError

if TYPE_CHECKING:
    from rackwatch.collectors.outbox import Sink
    from rackwatch.collectors.setup import Setup

_FIRST_START_S = 30

log = logging.getLogger(__name__)


def command(
    config: options.Config = None,
    to: shared.To = None,
    node: shared.Name = None,
    data_dir: shared.DataDir = None,
    once: Annotated[
        bool, Option("--once", help="Print one reading; send it only if --to is given.")
    ] = False,
    json: options.Json = False,
    source: shared.Sources = None,
    redfish: shared.Redfish = None,
    scrape: shared.Scrape = None,
    sysfs: shared.Sysfs = None,
    kmsg: shared.Kmsg = None,
    forget: Annotated[
        str | None,
        Option(metavar="GPU", help="Stop expecting a removed card, such as gpu3, or `all`; exit."),
    ] = None,
    standby: Annotated[
        bool,
        Option("--standby", help="Run only while this node's agent does not, and open no GPU."),
    ] = False,
    require_nvml: Annotated[
        bool,
        Option(
            "--require-nvml",
            envvar="RACKWATCH_REQUIRE_NVML",
            help="Exit if there are NVIDIA GPUs and no NVML, so that a container starts again.",
        ),
    ] = False,
) -> None:
    """Run the agent: read this node and send what it finds. If sources are named, only they run."""
    if json and not once:
        raise InputError("--json prints one reading, so add --once")
    if standby and (once or require_nvml or forget is not None):
        raise InputError("--standby does not go with --once, --forget or --require-nvml")
    setup = shared.prepare(config, to, node, redfish, scrape, sysfs, kmsg)
    directory = shared.state_dir(data_dir, setup)
    if forget is not None:
        _forget(directory, forget)
    elif once:
        _once(setup, directory, source or [], send=to is not None, json=json)
    elif standby:
        _stand_by(replace(setup, state_dir=directory, is_standby=True), directory, source or [])
    else:
        _run(replace(setup, state_dir=directory), directory, source or [], require_nvml)


def _stop_on_signals() -> threading.Event:
    stop = threading.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        # From another thread: a handler runs on this one, which may hold the event's lock.
        signal.signal(number, lambda *_: threading.Thread(target=stop.set).start())
    return stop


def _run(setup: Setup, directory: Path, named: list[str], require_nvml: bool) -> None:
    from rackwatch.collectors.turns import agents_turn

    stop, sink = _stop_on_signals(), shared.open_sink(setup)
    if require_nvml:
        from rackwatch.collectors.gpu_slots import GpuSlots
        from rackwatch.collectors.sources.nvml import require_library

        slots = GpuSlots(directory, read_only=True)
        require_library(replace(setup, listed_gpus=slots.listed))
    with agents_turn(directory):
        _collect(setup, directory, named, sink, stop)


def _stand_by(setup: Setup, directory: Path, named: list[str]) -> None:
    from rackwatch.collectors.turns import standbys_turn

    stop, sink = _stop_on_signals(), shared.open_sink(setup)
    log.info("standing by for the agent of %s", setup.node)
    if not directory.exists():  # The agent goes first if it can, since it names the GPUs.
        stop.wait(_FIRST_START_S)
    with standbys_turn(directory, stop) as over:
        if over:
            _collect(setup, directory, named, sink, over)
            if not stop.is_set():
                # Starting afresh ends any thread that is stuck in a source, as the lock goes.
                os.execv(sys.executable, sys.orig_argv)


def _collect(
    setup: Setup, directory: Path, named: list[str], sink: Sink, stop: threading.Event
) -> None:
    from rackwatch.collectors.agent import Agent
    from rackwatch.collectors.gpu_slots import GpuSlots
    from rackwatch.collectors.outbox import Outbox
    from rackwatch.collectors.spool import Spool

    agent, settings = Agent(setup, GpuSlots(directory), named), setup.site.agent
    spool = Spool(directory / "spool.sqlite", settings.spool_mib * 2**20, setup.node)
    log.info("%s sends to %s from %s", setup.node, settings.to, ", ".join(agent.statuses()))
    agent.run(Outbox(sink, spool), stop)


def _once(setup: Setup, directory: Path, named: list[str], *, send: bool, json: bool) -> None:
    from rackwatch.collectors.agent import Agent
    from rackwatch.collectors.gpu_slots import GpuSlots
    from rackwatch.core import frames
    from rackwatch.core.blocks import Block
    from rackwatch.core.records import Event
    from rackwatch.core.report import Tally

    agent = Agent(setup, GpuSlots(directory, read_only=True), named)
    items, tally = agent.read_once(), Tally()
    for item in items:
        if isinstance(item, Block):
            tally.add_block(item)
        elif isinstance(item, Event):
            tally.add_event(item)
    if send and (encoded := [frame for item in items for frame in frames.encode(item)]):
        with closing(shared.open_sink(setup)) as sink:
            sink.send(encoded)
    report, statuses = tally.report(), agent.statuses()
    if json:
        print_json(report.to_dict() | {"sources": shared.status_list(statuses)})
        return
    for device in report.devices:
        if device["kind"] != "source":
            say(device["id"], bold=True)
            for metric, figures in device["metrics"].items():
                say(f"  {metric:<32} {figures['max']:.10g}")
    for event in report.events:
        say(f"{event['device']} {event['code']}: {counted(event['count'], 'time')}", fg="yellow")
    say("Sources", bold=True)
    shared.print_statuses(statuses)


def _forget(directory: Path, name: str) -> None:
    from rackwatch.collectors.gpu_slots import GpuSlots
    from rackwatch.collectors.turns import agents_turn

    if not directory.is_dir():
        raise InputError(f"no agent has run in {directory}; give its --data-dir and --node")
    with agents_turn(directory):
        for gpu in GpuSlots(directory).forget(name):
            say(f"gpu{gpu.index} at {gpu.pci} is no longer expected.")
