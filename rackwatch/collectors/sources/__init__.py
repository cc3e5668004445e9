"""The sources, one in each module, and the choice of which to run.

A module has `make(setup: Setup) -> list[Polled]`, and is imported only if it is chosen. A site's
own are such functions, offered under the entry point group `rackwatch.sources`.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from importlib import import_module
from importlib.metadata import EntryPoint, entry_points

from rackwatch.collectors.setup import Polled, Setup
from rackwatch.core.errors import InputError
from rackwatch.core.settings.base import unknown
from rackwatch.core.settings.site import Site


@dataclass(frozen=True)
class Kind:
    """One sort of source, with what decides whether an agent runs it."""

    flag: str = ""  # The field of `Flags` that names it.
    configured: Callable[[Site], object] = lambda site: True  # If false, it is never imported.
    shared: bool = False  # It reads other machines, so only `agent.pollers` run it.


# By module.
BUILT_IN = {
    "nvml": Kind(),
    "kmsg": Kind(flag="kmsg"),
    "host": Kind(),
    "infiniband": Kind(flag="sysfs"),
    "ethernet": Kind(flag="sysfs"),
    "dcgmi": Kind(configured=lambda site: site.agent.dcgmi.enabled),
    "scrape": Kind("scrape", lambda site: site.agent.scrape),
    "federate": Kind(configured=lambda site: site.agent.federate, shared=True),
    "redfish": Kind("redfish", lambda site: site.agent.redfish, shared=True),
    "modbus": Kind(configured=lambda site: site.agent.modbus, shared=True),
}


def _offered() -> dict[str, EntryPoint]:
    return {entry.name: entry for entry in entry_points(group="rackwatch.sources")}


def choose(setup: Setup, named: Sequence[str] = ()) -> dict[str, Kind]:
    """Those that are named, here or by a flag; if none is, all that apply to this node."""
    kinds = BUILT_IN | dict.fromkeys(_offered(), Kind())
    agent = setup.site.agent
    for place, names in (("--source", named), ("agent.disabled", agent.disabled)):
        for name in names:
            if name not in kinds:
                raise InputError(f"{place}: {unknown('source', name, kinds)}")
    flagged = [name for name, kind in kinds.items() if getattr(setup.flags, kind.flag, None)]
    for name in named:
        if name not in flagged and not kinds[name].configured(setup.site):
            raise InputError(f"--source {name}: the site file does not set it up")
    if named or flagged:
        return {name: kind for name, kind in kinds.items() if name in (*named, *flagged)}
    return {
        name: kind
        for name, kind in kinds.items()
        if name not in agent.disabled
        and kind.configured(setup.site)
        and (setup.node in agent.pollers or not kind.shared)
    }


def make(name: str, setup: Setup) -> list[Polled]:
    maker = (
        import_module(f"{__name__}.{name}").make if name in BUILT_IN else _offered()[name].load()
    )
    return list(maker(setup))
