"""A scheduler's name for each of its own nodes, where that is not ours."""

from collections.abc import Collection, Iterable, Mapping
from typing import TypeVar

from rackwatch.control.state import State
from rackwatch.core.findings import Finding
from rackwatch.core.names import Listing, Names, host_of
from rackwatch.core.topology import Topology

T = TypeVar("T")


def nodes_in_use(state: State, arriving: Iterable[Finding]) -> set[str]:
    """The nodes that we hold or may come to hold.

    One that shares its host with another node is left out, since the scheduler may mean the other.
    """
    findings = (*(each.finding for each in state.tracked.values()), *arriving)
    held = (hold for hold in state.holds.values() if hold.is_real or hold.retakes)
    found = {each.place.node for each in findings if each.place.node and not each.has_namesake}
    return found.union(*(hold.nodes for hold in held))


def own(topology: Topology, scheduler: str, by_node: Mapping[str, T]) -> dict[str, T]:
    """Without the nodes that the site gives to another scheduler, though this one may list them."""
    return {n: each for n, each in by_node.items() if topology.scheduler_of(n) == scheduler}


def match(
    topology: Topology, scheduler: str, in_use: set[str], theirs: Collection[str]
) -> dict[str, str]:
    """The scheduler's names by ours: those that the site file gives, and other spellings."""
    given = own(topology, scheduler, topology.site.scheduler_names)
    racks = topology.racks.keys() | topology.racks_of_cdu.keys()
    nodes = (topology.listing.names - racks | in_use) - given.keys()
    ours = {node for node in nodes if topology.scheduler_of(node) == scheduler}
    free = set(theirs) - set(given.values())
    if not (hosts := set(map(host_of, ours - free))):
        return given
    listing = Listing((each for each in ours if host_of(each) in hosts), topology.site.dns_domains)
    names, alike = Names(listing), [each for each in free if host_of(each) in hosts]
    names.meet(alike)
    found = names.renames(alike).items()
    return {name: spelt for spelt, name in found if name in ours and name not in free} | given


def by_our_names(nodes: Mapping[str, T], matched: Mapping[str, str]) -> dict[str, T]:
    """A name of the scheduler's that is ours for another node is left out."""
    renamed = {*matched, *matched.values()}
    same = {name: node for name, node in nodes.items() if name not in renamed}
    return same | {ours: nodes[name] for ours, name in matched.items() if name in nodes}
