"""Cooling, power and switches by Redfish. An endpoint is two sources that share one session."""

from rackwatch.collectors.setup import Polled, Setup
from rackwatch.collectors.sources.endpoints import address, endpoints
from rackwatch.collectors.sources.redfish.leaks import Leaks
from rackwatch.collectors.sources.redfish.plant import Plant
from rackwatch.core.connections.redfish import Client
from rackwatch.core.settings.sources import RedfishSettings

_PATIENCE_S = 0.8
_DEADLINE_S = 900  # A search can take hundreds of requests, each with its own timeout.


def _for_each_node(settings: RedfishSettings) -> list[RedfishSettings]:
    return [
        settings.model_copy(update={"url": settings.url.replace("{node}", node), "name": node})
        for node in settings.nodes
    ] or [settings]


def make(setup: Setup) -> list[Polled]:
    given = endpoints(RedfishSettings, setup.site.agent.redfish, setup.flags.redfish)
    services = [each for settings in given for each in _for_each_node(settings)]
    polled = []
    for settings in services:
        # Every CDU calls itself "1", so where there are several the address is the better name.
        if len(services) > 1 and not settings.name:
            settings = settings.model_copy(update={"name": address(settings)})
        suffix = f"-{settings.name.replace('/', '-')}" if settings.name else ""
        # A single reading lets both finish. An agent that stops must not wait for a search.
        client = Client(settings, closes=1 if setup.state_dir else 2)
        leaks = Leaks(client, settings, _PATIENCE_S if setup.state_dir else None)
        polled += [
            Polled(f"redfish-leaks{suffix}", leaks, settings.leak_interval_s, _DEADLINE_S),
            Polled(f"redfish{suffix}", Plant(client, settings), settings.interval_s, _DEADLINE_S),
        ]
    return polled
