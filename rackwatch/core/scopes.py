"""Whom a sender may speak for."""

from dataclasses import dataclass

from rackwatch.core.devices import PLANT_KINDS
from rackwatch.core.errors import InputError
from rackwatch.core.findings import Place
from rackwatch.core.frames import Layout, Subject
from rackwatch.core.records import Event, Inventory
from rackwatch.core.settings.server import SpeaksFor
from rackwatch.core.topology import Topology

_BMC_SOURCE = "redfish"
_FABRIC_KINDS = frozenset({"link", "switch"})
_AGENT_CODES = ("source.", "spool.")  # An agent's events about itself.

About = Subject | Place  # What a frame holds, or where an alert is.


class ScopeError(InputError):
    """The error for telemetry about something that its sender may not speak for."""


@dataclass(frozen=True, slots=True)
class SenderScope:
    """The limit on what one token's telemetry may be about."""

    token_name: str
    speaks_for: SpeaksFor
    owners: frozenset[str] | None  # None allows any.

    def objection(self, owner: str, subject: About, topology: Topology) -> ScopeError | None:
        """Looks only at what a frame is about, so it costs the same however many rows it has."""
        spelt, owner = owner, topology.listing.name_of(owner)
        # A node that the site file does not place joins whichever rack its inventory names.
        is_placed = owner in topology.rack_of_node
        joins = "" if is_placed else _rack_of_node(subject)
        if self.owners is not None and self.owners.isdisjoint((owner, owner.lower(), spelt)):
            cause = "does not have it among its `owners`"
        elif self.owners is not None and joins and joins not in self.owners:
            cause = f"does not have the rack {joins} among its `owners`"
        elif self.speaks_for == "nodes" and joins:
            cause = f"speaks for nodes, and may not add one to {joins}; list it under `racks`"
        elif self.speaks_for == "nodes" and _is_plant(owner, subject, topology):
            cause = "speaks for nodes, and not for racks, CDUs, loops, pumps or power"
        elif self.speaks_for == "nodes" and _is_a_listing(subject):
            cause = "speaks for nodes, and not for the scheduler"
        elif self.speaks_for == "plant" and not _is_a_pollers(owner, subject, topology):
            cause = "speaks for the plant, and not for a node's own devices"
        else:
            return None
        return ScopeError(f"{owner}: the token {self.token_name!r} {cause}")


def _rack_of_node(subject: About) -> str:
    if isinstance(subject, Place):
        return subject.node and subject.rack
    return subject.rack if isinstance(subject, Inventory) else ""


def _kind(subject: About) -> str:
    return subject.schema.kind if isinstance(subject, Layout) else ""


def _is_a_listing(subject: About) -> bool:
    return isinstance(subject, Inventory) and subject.allocations is not None


def _is_plant(owner: str, subject: About, topology: Topology) -> bool:
    """A tray's loop counts too, since leaks in a few trays drain their whole rack."""
    is_listed = owner in topology.racks or owner in topology.racks_of_cdu
    is_on_no_node = isinstance(subject, Place) and not subject.node
    return is_listed or is_on_no_node or _kind(subject) in PLANT_KINDS


def _is_a_pollers(owner: str, subject: About, topology: Topology) -> bool:
    """Whether it is something that an agent which polls shared equipment reports."""
    kind = _kind(subject)
    return (
        _is_plant(owner, subject, topology)
        or (isinstance(subject, Layout) and (subject.schema.source, kind) == (_BMC_SOURCE, "host"))
        or (kind in _FABRIC_KINDS and owner not in topology.rack_of_node)
        or kind == "source"
        or (isinstance(subject, Event) and subject.code.startswith(_AGENT_CODES))
        or owner in topology.site.agent.pollers
    )
