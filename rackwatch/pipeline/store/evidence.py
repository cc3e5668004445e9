"""The samples around an incident's opening, which outlive raw retention.

Until they are copied they are read from the raw tables, and retention waits for the copy. Events
never expire, so they need none.
"""

from collections.abc import Iterator

import pyarrow as pa

from rackwatch.core.blocks import Block
from rackwatch.core.devices import owner_of
from rackwatch.core.incidents import Incident
from rackwatch.core.kinds import kind_of
from rackwatch.core.records import Item, from_json
from rackwatch.core.times import LATEST_MS
from rackwatch.core.topology import Topology
from rackwatch.pipeline.store import incidents, spellings
from rackwatch.pipeline.store.database import MINUTE_MS, Database
from rackwatch.pipeline.store.samples import scan
from rackwatch.pipeline.store.samples.layouts import LAST_DAY, Tables, chunks_of
from rackwatch.pipeline.store.samples.read import Selection
from rackwatch.pipeline.store.samples.scan import RECORD_TABLES
from rackwatch.pipeline.store.samples.stacks import stacked
from rackwatch.pipeline.store.samples.write import packed_rows

BEFORE_MS = 10 * MINUTE_MS
AFTER_MS = 5 * MINUTE_MS
MAX_OWNERS = 80  # A CDU, four racks and their nodes.
MAX_NEIGHBOUR_METRICS = 256  # From a wider source, only the target keeps its packed metrics.

_KEPT = "evidence_samples"


def read(tables: Tables, incident_id: str, topology: Topology) -> Iterator[Item]:
    incident = incidents.find(tables.database, incident_id)
    if incident is None:
        return
    around = _around(tables.database, incident, topology)
    yield from scan.standing_inventory(tables, around)
    yield from scan.read(tables, around, list(RECORD_TABLES))
    copied = "SELECT 1 FROM evidence_copies WHERE incident = {id:String}"
    if tables.database.rows(copied, id=incident.id):
        kept = Selection(0, LATEST_MS, "incident = {id:String}", {"id": incident.id})
        yield from scan.read(tables, kept, [_KEPT])
    elif incident.merged_into:
        shared = read(tables, incident.merged_into, topology)
        yield from (item for item in shared if isinstance(item, Block))
    else:
        yield from _from_raw(tables, incident, around)


def keep_next(tables: Tables, opened_before_ms: int, topology: Topology) -> bool:
    incident = _oldest_uncopied(tables.database)
    if incident is None or incident.opened_ms >= opened_before_ms:
        return False
    for block in _from_raw(tables, incident, _around(tables.database, incident, topology)):
        tables.register([(block.schema, chunks_of(block.schema), LAST_DAY)])
        [stack] = stacked([block])
        rows, _ = packed_rows(stack, stack.by_metric())  # Reading left one row for each instant.
        rows = rows.append_column("incident", pa.repeat(incident.id, rows.num_rows))
        tables.database.insert(_KEPT, rows)
    tables.database.insert("evidence_copies", pa.table({"incident": [incident.id]}))
    return True


def needed_from_ms(database: Database) -> int:
    incident = _oldest_uncopied(database)
    return LATEST_MS if incident is None else incident.seen_ms - BEFORE_MS


def _oldest_uncopied(database: Database) -> Incident | None:
    found = database.rows(
        """SELECT record FROM incidents FINAL
        WHERE merged_into = '' AND id NOT IN (SELECT incident FROM evidence_copies)
        ORDER BY opened_at LIMIT 1"""
    )
    return from_json(Incident, found[0][0]) if found else None


def _around(database: Database, incident: Incident, topology: Topology) -> Selection:
    place = incident.place
    devices = [incident.target, place.rack, place.cdu, *incident.members]
    devices += [str(each.evidence.get("gpu", "")) for each in incident.evidence]  # A hung job's.
    if kind_of(incident.kind).evidence == "rack":
        cooled = [rack.name for rack in topology.racks_of_cdu.get(place.cdu, ())]
        for rack in [place.rack] if place.rack else cooled:
            devices += [rack, *_nodes(database, rack, topology)]
    owners = list(dict.fromkeys(owner_of(device) for device in devices if device))[:MAX_OWNERS]
    seen_ms, owners = incident.seen_ms, spellings.of_devices(database, owners)
    return Selection.of_owners(seen_ms - BEFORE_MS, seen_ms + AFTER_MS, owners)


def _nodes(database: Database, rack: str, topology: Topology) -> list[str]:
    if rack in topology.racks and topology.racks[rack].nodes:
        return list(topology.racks[rack].nodes)
    said = "SELECT device FROM inventory WHERE rack = {rack:String} GROUP BY device ORDER BY device"
    return [node for (node,) in database.rows(said, rack=rack)]


def _from_raw(tables: Tables, incident: Incident, around: Selection) -> Iterator[Block]:
    # GLOBAL, since a copy is made once, and another host's replica of `layouts` may lag.
    whole = f"""(device = {{target:String}} OR layout GLOBAL IN (
        SELECT layout FROM layouts WHERE length(metrics) <= {MAX_NEIGHBOUR_METRICS}))"""
    for condition, names in ((whole, tables.raw), (f"NOT {whole}", list(tables.columns))):
        for item in scan.read(tables, around.narrowed(condition, target=incident.target), names):
            if isinstance(item, Block):
                yield item
