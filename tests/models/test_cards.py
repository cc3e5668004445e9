from rackwatch.core.records import Gpu, Inventory
from rackwatch.models.trends.cards import Cards, Stay

PCI = "0000:19:00"


def cards_of(*gpus):
    return Cards(Inventory(1000 * number, "n1", (gpu,)) for number, gpu in enumerate(gpus, 1))


def test_what_sources_say_of_a_card_is_joined_and_its_replacement_is_kept_apart():
    cards = cards_of(
        Gpu(0, PCI, "GPU-A", model="H100"),
        Gpu(pci=PCI, serial="1"),
        Gpu(0, PCI, "GPU-B"),
        Gpu(pci=PCI, serial="2"),
    )
    first = {"n1/gpu0": Gpu(0, PCI, "GPU-A", "1", "H100")}
    assert cards.gpus_at(0) == cards.gpus_at(2999) == first
    assert cards.gpus_at(3000) == {"n1/gpu0": Gpu(0, PCI, "GPU-B", "2")}


def test_a_card_with_no_uuid_is_told_from_its_replacement_by_its_serial():
    cards = cards_of(Gpu(0, serial="1"), Gpu(0, model="H100"), Gpu(0, serial="2"))
    assert cards.gpus_at(1000) == {"n1/gpu0": Gpu(0, serial="1", model="H100")}


def test_a_card_with_neither_is_known_by_its_slot():
    cards = cards_of(Gpu(0, PCI))
    assert (cards.gpus_at(0), cards.at("n1/gpu0", 0)) == ({"n1/gpu0": Gpu(0, PCI)}, "n1/gpu0")


def test_a_card_is_followed_back_to_a_slot_that_stood_empty_and_out_of_it():
    told = [("n1", "a"), ("n2", "a"), ("n1", "a"), ("n1", "b")]
    cards = Cards(Inventory(at, node, (Gpu(0, uuid=u),)) for at, (node, u) in enumerate(told))
    assert cards.stays["a"] == [Stay("n1/gpu0", 0, 1), Stay("n2/gpu0", 1, 2), Stay("n1/gpu0", 2, 3)]
    assert (cards.slot_now("a"), cards.slot_now("b")) == (None, "n1/gpu0")


def test_a_serial_alone_names_the_card_whose_uuid_another_node_gave():
    first, second = Gpu(0, uuid="GPU-A", serial="S1"), Gpu(2, serial="S1")
    cards = Cards([Inventory(1, "n1", (first,)), Inventory(2, "n2", (second,))])
    assert (cards.named("s1"), cards.slot_now("a")) == (["a"], "n2/gpu2")
