"""The evidence of a fault that came in a backlog is from when it happened."""

from rackwatch.api.console.plots import Plotter
from rackwatch.core.findings import Finding, Place
from rackwatch.core.incidents import Incident
from rackwatch.core.settings.site import Site
from rackwatch.core.topology import Topology
from tests.support.stores import MINUTE, T0, block, running_store


def test_a_straggler_of_an_hour_ago_is_plotted_slow_and_not_healthy(tmp_path):
    gpu, kind, place, topology = "n1/gpu0", "gpu.straggler", Place("n1"), Topology(Site())
    found, now_ms = Finding(T0, kind, "self", gpu, place, kind, "warning", ""), T0 + 60 * MINUTE
    incident = Incident("id", kind, "warning", gpu, place, "", now_ms, evidence=(found,))
    plotter = Plotter(incident, topology)
    with running_store("embedded", tmp_path) as store:
        store.write([block(["sm_clock_mhz"], [(gpu, T0, 1000), (gpu, now_ms, 1900)])])
        store.write_decisions([incident], [])
        for item in store.evidence(incident.id, topology):
            plotter.add(item)
    drawn = plotter.to_dict()
    assert (drawn["seen_ms"], drawn["plots"][0]["values"]) == (T0, [1000])
