"""`rackwatch doctor`."""

from __future__ import annotations

import textwrap
from collections import defaultdict
from collections.abc import Iterator
from contextlib import closing
from typing import TYPE_CHECKING, NamedTuple

from rackwatch.cli.shared import node as shared
from rackwatch.cli.shared import options
from rackwatch.cli.shared.render import counted, print_json, say
from rackwatch.cli.shared.sight import CURES, KERNEL_RULES, PLANT_CURE, Sight, sight_of
from rackwatch.core.errors import InputError, UnavailableError

if TYPE_CHECKING:
    from rackwatch.collectors.gpu_slots import GpuSlots
    from rackwatch.collectors.poller import Status
    from rackwatch.collectors.setup import Setup
    from rackwatch.core.blocks import Block

_MAX_CLOCK_OFFSET_S = 2.5  # The service tells its time only to within a second or so.
_KERNEL_CURE = "let the `kmsg` source read the kernel log, which needs CAP_SYSLOG"


class Check(NamedTuple):
    """The result of one of `rackwatch doctor`'s checks, with a line of detail."""

    name: str
    ok: bool | None  # None if it could not be made.
    detail: str


def command(
    config: options.Config = None,
    to: shared.To = None,
    node: shared.Name = None,
    data_dir: shared.DataDir = None,
    json: options.Json = False,
    source: shared.Sources = None,
    redfish: shared.Redfish = None,
    scrape: shared.Scrape = None,
    sysfs: shared.Sysfs = None,
    kmsg: shared.Kmsg = None,
) -> None:
    """Say which sources work on this node, which detectors are blind, and how to mend that."""
    setup = shared.prepare(config, to, node, redfish, scrape, sysfs, kmsg)
    from rackwatch.collectors.agent import Agent
    from rackwatch.collectors.gpu_slots import GpuSlots
    from rackwatch.core.blocks import Block

    slots = GpuSlots(shared.state_dir(data_dir, setup), read_only=True)
    agent = Agent(setup, slots, source or [])
    blocks = [item for item in agent.read_once() if isinstance(item, Block)]
    statuses = agent.statuses()
    sights = list(_sights(blocks, statuses))
    checks = [*_check_node(setup, slots, blocks), *_check_destination(setup)]
    ok = all(c.ok is not False for c in checks) and all(
        s.state != "down" for s in statuses.values()
    )
    if json:
        document = {"node": setup.node, "ok": ok, "sources": shared.status_list(statuses)}
        print_json(
            document
            | {"detectors": [s._asdict() for s in sights], "checks": [c._asdict() for c in checks]}
        )
        return
    say(f"Sources on {setup.node}", bold=True)
    shared.print_statuses(statuses)
    _print_sights(sights)
    say("Checks", bold=True)
    for check in checks:
        verdict, colour = {True: ("ok", "green"), False: ("FAILED", "red"), None: ("-", None)}[
            check.ok
        ]
        say(f"  {check.name:<11}  {verdict:<6}  {check.detail}", fg=colour)


def _sights(blocks: list[Block], statuses: dict[str, Status]) -> Iterator[Sight]:
    import numpy as np

    from rackwatch.models.registry import all_rules
    from rackwatch.models.rule import SampleRule

    seen: dict[str, set[str]] = defaultdict(set)
    for block in blocks:
        has_values = ~np.isnan(block.values).all(axis=0)
        seen[block.schema.kind].update(np.array(block.schema.metrics)[has_values].tolist())
    working = {name for name, status in statuses.items() if status.state == "up"}
    for name, rule in all_rules().items():
        if isinstance(rule, SampleRule):
            yield sight_of(name, {k: v for k, v in rule.watches.items() if k in CURES}, seen)
        elif name in KERNEL_RULES and "kmsg" not in working:
            # NVML has Xids too, but none from before the agent started, and no SXids.
            yield Sight(
                name, name == "kernel.log" or not seen["gpu"], ["the kernel log"], _KERNEL_CURE
            )
        else:
            yield Sight(name, False, [], "")


def _print_sights(sights: list[Sight]) -> None:
    blind = sum(sight.blind for sight in sights)
    say(f"Detectors: {len(sights) - blind} can see, {blind} blind here", bold=True)
    groups: dict[tuple[bool, str], list[str]] = defaultdict(list)
    for sight in sights:
        if sight.cure:
            needs = f" (lacks {sight.lacks[0]})" if sight.lacks and sight.cure != PLANT_CURE else ""
            groups[sight.blind, sight.cure].append(sight.rule + needs)
    for (is_blind, cure), rules in groups.items():
        text = f"{'Blind' if is_blind else 'Partly blind'}: {', '.join(rules)}."
        for line in textwrap.wrap(text, 98):
            say(f"  {line}", fg="yellow")
        say(f"    To mend: {cure}.")


def _check_node(setup: Setup, slots: GpuSlots, blocks: list[Block]) -> Iterator[Check]:
    from rackwatch.core.devices import gpu_name
    from rackwatch.core.topology import Topology

    read = {device for block in blocks if block.schema.kind == "gpu" for device in block.devices}
    missing = [gpu for gpu in slots.gpus if gpu_name(setup.node, gpu.index or 0) not in read]
    if missing:
        names = ", ".join(f"gpu{gpu.index} at {gpu.pci}" for gpu in missing)
        cure = f"if it was taken out on purpose, `rackwatch collect --forget gpu{missing[0].index}`"
        yield Check("gpus", False, f"expected but not read: {names}; {cure}")
    elif slots.gpus:
        yield Check("gpus", True, f"{counted(len(slots.gpus), 'GPU')} expected and read")
    if setup.site.racks and setup.node not in setup.site.agent.pollers:
        rack = next((rack.name for rack in setup.site.racks if setup.node in rack.nodes), None)
        cure = f"no rack lists {setup.node}; add it, or see `agent.host_name`"
        yield Check("rack", bool(rack), rack or cure)
    if setup.site.schedulers and setup.node not in setup.site.agent.pollers:
        name = Topology(setup.site).scheduler_of(setup.node)
        if scheduler := setup.site.all_schedulers.get(name):
            yield Check("scheduler", True, f"{name} ({scheduler.type})")
        else:
            cure = "set `scheduler` on its rack, or at the top level"
            yield Check("scheduler", False, f"none can drain {setup.node}; {cure}")


def _check_destination(setup: Setup) -> Iterator[Check]:
    from rackwatch.collectors.http_sink import HttpSink

    offset_s, to = None, setup.site.agent.to
    try:
        with closing(shared.open_sink(setup)) as sink:
            if isinstance(sink, HttpSink):
                offset_s = sink.clock_offset_s()
            else:
                _reach_kafka(setup)
        yield Check("destination", True, f"{to} answers")
    except (InputError, UnavailableError) as error:
        yield Check("destination", False, str(error))
    if offset_s is None:
        yield Check("clock", None, "not compared; that needs the service to answer at --to URL")
    elif abs(offset_s) <= _MAX_CLOCK_OFFSET_S:
        yield Check("clock", True, "it agrees with the service's")
    else:
        way = "ahead of" if offset_s > 0 else "behind"
        yield Check("clock", False, f"{abs(offset_s):.0f} s {way} the service's; run NTP on both")


def _reach_kafka(setup: Setup) -> None:
    from rackwatch.core.connections.kafka import Connection, start_producer

    with closing(Connection(setup.site.kafka)) as connection:
        connection.run(start_producer(connection, [setup.site.kafka.named("telemetry")]))
