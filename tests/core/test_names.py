"""One name for one thing, and never one name for two."""

import pytest

from rackwatch.core.names import Listing, Names
from rackwatch.core.records import Gpu, Inventory
from rackwatch.core.settings.base import parse
from rackwatch.core.settings.site import Site
from rackwatch.core.topology import Topology


def settle(*arrivals, listed=(), domains=()):
    """Each arrival is the spellings that come together."""
    names = Names(Listing(listed, domains))
    for together in arrivals:
        names.meet(together.split())
    return [names.of(each) for together in arrivals for each in together.split()]


@pytest.mark.parametrize(
    ("arrivals", "expected"),
    [
        (["ALDER alder Alder"], "alder alder alder"),
        (["ALDER"], "ALDER"),
        (["n1.example.org"], "n1.example.org"),
        (["n1.example.org n1 N1.Example.Org."], "n1 n1 n1"),
        (["n1.example.org", "n1"], "n1.example.org n1.example.org"),
        (["n1.localdomain", "n1.example.org"], "n1.localdomain n1.localdomain"),
        (["n1.a.org n1.b.org"], "n1.a.org n1.b.org"),
        (["n1 n1.a.org n1.b.org"], "n1 n1.a.org n1.b.org"),
        (["n1.a.org n1.b.org", "n1"], "n1.a.org n1.b.org n1"),
        (["n1", "n1.a.org", "n1.b.org"], "n1 n1 n1.b.org"),
        (["10 10.0.0.1 10.0.0.2"], "10 10.0.0.1 10.0.0.2"),
        (["cdu1 cdu1.2"], "cdu1 cdu1.2"),
        (["n1 n10 n1-a"], "n1 n10 n1-a"),
    ],
)
def test_with_no_site_file(arrivals, expected):
    assert settle(*arrivals) == expected.split()


@pytest.mark.parametrize(
    ("listed", "domains", "arrivals", "expected"),
    [
        ("N1", "", ["n1.example.org n1"], "N1 N1"),
        ("n1.a.org", "", ["n1", "n1.b.org"], "n1.a.org n1.b.org"),
        ("n1.a.org n1.b.org", "", ["N1.B.org n1"], "n1.b.org n1"),
        ("n1 N1", "", ["n1 N1"], "n1 N1"),
        ("n1", "", ["n1.a.org n1.b.org"], "n1.a.org n1.b.org"),
        ("n1", "a.org bmc.a.org", ["n1.b.org", "n1.bmc.a.org n1.a.org"], "n1.b.org n1 n1"),
    ],
)
def test_against_a_site_file(listed, domains, arrivals, expected):
    assert settle(*arrivals, listed=listed.split(), domains=domains.split()) == expected.split()


def holding(node, *uuids):
    return Inventory(0, node, tuple(Gpu(i, uuid=uuid) for i, uuid in enumerate(uuids)))


def test_other_cards_make_another_node():
    names = Names(Listing())
    names.meet(["n1", "n1.far.org"], [holding("n1", "GPU-a"), holding("n1.far.org", "GPU-b")])
    assert names.of("n1.far.org") == "n1.far.org"
    assert names.namesakes("n1") == {"n1.far.org"}


def test_a_shared_card_says_which_of_two_domains_it_is():
    cards = [holding("n1", "B", "c"), holding("n1.a.org", "GPU-a"), holding("n1.b.org", "GPU-b")]
    names = Names(Listing())
    names.meet([each.node for each in cards], cards)
    assert names.renames(names.settled) == {"n1.b.org": "n1"}


def test_a_choice_stands_until_the_site_file_contradicts_it():
    settled = {"n1.a.org": "n1.a.org", "n1": "n1.a.org"}
    assert Names(Listing(["n2"]), dict(settled)).settled == settled
    assert Names(Listing(["n1"]), dict(settled)).settled == {"n1.a.org": "n1", "n1": "n1"}
    apart = Names(Listing([], ["b.org"]), dict(settled))
    assert apart.renames(settled) == {}


def test_every_spelling_meets_one_detector():
    site = {"racks": [{"name": "r1", "nodes": "n1"}], "nodes": [{"name": "N1", "state": "retired"}]}
    topology = Topology(parse(Site, site))
    assert {topology.log_key(each) for each in ("n1", "N1", "n1.a.org", "R1")} == {"r1"}
    assert {topology.log_key(each) for each in ("x1", "X1", "x1.a.org")} == {"x1"}
    assert topology.state_of("n1") == "retired"
