"""The report of a store, in a shape that is easy to compare."""

from rackwatch.core.settings.site import Site
from rackwatch.core.topology import Topology
from rackwatch.pipeline.store.reliability import read_period
from rackwatch.traces.reliability.figures import summarise


def report_of(store, start_ms, end_ms, site=None, now_ms=None):
    topology = Topology(site or Site())
    return summarise(read_period(store.database, topology, (start_ms, end_ms), now_ms or end_ms))


def tables_of(report):
    """Each section's rows by their names; a row of one figure is that figure."""
    return {
        section["name"]: {
            name: cells[0] if len(cells) == 1 else cells for name, *cells in section["rows"]
        }
        for section in report["sections"]
    }


def notes_of(report):
    return {section["name"]: section.get("note", "") for section in report["sections"]}
