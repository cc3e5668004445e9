"""Where each node, rack and CDU is, for SQL to join on."""

from collections.abc import Iterator

import pyarrow as pa

from rackwatch.core.topology import Topology
from rackwatch.pipeline.store.database import Database


def write(database: Database, topology: Topology) -> None:
    places = pa.array([list(_places(topology))], pa.list_(pa.list_(pa.string())))
    revision = database.next_revision("site_layouts")
    database.insert("site_layouts", pa.table({"revision": [revision], "places": places}))


def _places(topology: Topology) -> Iterator[list[str]]:
    """In the order of the columns of the view `places`."""
    site = topology.site
    for cdu in topology.racks_of_cdu:
        yield [cdu, "cdu", "", "", cdu, "", "", ""]
    profiles = {rack.name: rack.profile or site.profile for rack in site.racks}
    for rack in site.racks:
        where = [rack.name, rack.cdu or "", topology.domain(rack.name), rack.switch or ""]
        yield [rack.name, "rack", "", *where, profiles[rack.name]]
    own_profile = {node: each.profile for each in site.nodes if each.profile for node in each.name}
    for node in sorted({*topology.rack_of_node, *(n for each in site.nodes for n in each.name)}):
        place = topology.place(node, "link")  # Only a link's place names its switch.
        profile = own_profile.get(node) or profiles.get(place.rack, site.profile)
        domain = topology.domain(place.rack)
        yield [node, "node", node, place.rack, place.cdu, domain, place.switch, profile]
