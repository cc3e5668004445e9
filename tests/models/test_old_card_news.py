"""Only a real change of cards ends a GPU's faults, in whatever order inventories come."""

import pytest

from rackwatch.core.records import Gpu, Inventory
from rackwatch.models.engine import checkpoint
from rackwatch.models.engine.live import LiveRuntime
from tests.control.rig import START_MS
from tests.models.test_live import Live


def tell(live, at_s, card):
    gpu = Gpu(index=0, pci="0000:19:00", uuid=f"GPU-{card}", serial=card)
    live.runtime.add_record(Inventory(START_MS + 1000 * at_s, "n1", gpus=(gpu,)), live.now_ms)


def with_a_new_card():
    live = Live().healthy(30)
    tell(live, 30, "old")
    tell(live.healthy(70), 101, "new")
    return live


def has_fault_after(live, card):
    live.healthy(10).event("n1/gpu0", live.now_s, "xid.48")
    tell(live.healthy(20), live.now_s, card)
    [incident] = (each for each in live.healthy(20).incidents.values() if each.target == "n1/gpu0")
    return incident.resolved_ms is None


@pytest.mark.parametrize("restarts", [False, True])
def test_a_backlog_from_before_a_swap_does_not_end_the_new_cards_fault(restarts):
    live = with_a_new_card()
    if restarts:
        state, _ = checkpoint.restore(checkpoint.dump(live.runtime.state, 0))
        live.runtime = LiveRuntime(live.site, state)
    tell(live, 60, "old")
    assert has_fault_after(live, "new")


def test_nor_does_one_that_names_a_card_from_before_the_service_watched():
    live = with_a_new_card()
    tell(live, 10, "oldest")
    assert has_fault_after(live, "new")


def test_a_new_card_counts_on_a_node_whose_clock_has_gone_back():
    live = with_a_new_card().healthy(10)
    live.event("n1/gpu0", live.now_s, "xid.48")
    tell(live.healthy(200, skew_s=-3600), live.now_s - 3600, "newest")
    assert live.runtime.state.identities.cards["n1/gpu0"].serial == "newest"


def test_the_old_card_may_be_put_back():
    assert not has_fault_after(with_a_new_card(), "old")
