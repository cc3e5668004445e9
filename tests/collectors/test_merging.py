import numpy as np
import pytest

from rackwatch.collectors.gpu_slots import GpuSlots
from rackwatch.collectors.merging import Merger
from rackwatch.core.blocks import Block, Schema
from rackwatch.core.errors import InputError
from rackwatch.core.records import Event, Gpu, Inventory
from tests.support.nvml_stub import pci, uuid


def found(*slots):
    return tuple(Gpu(i, pci(slot), uuid(slot), f"S{slot}") for i, slot in enumerate(slots))


def reading(*devices):
    values = np.arange(len(devices), dtype=float)[:, None]
    return Block.at(0, Schema("any", "gpu", ("power_w",)), devices, values)


def rows(block):
    return {
        block.devices[i]: v for i, v in zip(block.device_index, block.values[:, 0], strict=True)
    }


@pytest.fixture
def slots(tmp_path):
    GpuSlots(tmp_path).learn(found(0, 1, 2))
    return GpuSlots(tmp_path)


@pytest.fixture
def working():
    return {"kmsg", "nvml", "scrape"}


@pytest.fixture
def merge(slots, working):
    merger = Merger("n1", "boot", slots, working.__contains__)
    return lambda source, *items: merger.merge(source, list(items), 5)


def test_a_missing_card_shifts_no_name_in_any_source(merge):
    shifted = Inventory(0, "n1", found(0, 2), driver="580")
    inventory, block = merge("nvml", shifted, reading("n1/gpu0", "n1/gpu1"))
    assert inventory == Inventory(5, "n1", found(0, 1, 2), "boot", "580")
    assert rows(block) == {"n1/gpu0": 0, "n1/gpu2": 1}
    assert rows(*merge("dcgmi", reading("n1/gpu1", "n2/gpu1"))) == {"n1/gpu2": 0, "n2/gpu1": 1}
    # In a container an exporter may see one GPU, and call it 0.
    exported = Inventory(0, "n1", (Gpu(0, uuid=uuid(2).upper()),))
    assert rows(*merge("scrape", exported, reading("n1/gpu0"))) == {"n1/gpu2": 0}
    assert merge("kmsg", Event(0, f"n1/{pci(1)}", "xid.79"))[0].device == "n1/gpu1"
    assert merge("kmsg", Event(0, "n1/0000:05:00", "sxid.1"))[0].device == "n1/0000:05:00"
    assert merge("jobs", Inventory(0, "n1", jobs={1: ("slurm:1",)}))[0].jobs == {2: ("slurm:1",)}


def test_an_unidentified_gpu_never_takes_a_healthy_one_s_name(merge):
    merge("nvml", Inventory(0, "n1", (Gpu(0, pci(1)),)))
    event, block = merge("nvml", Event(0, "n1/gpu1", "gpu.lost"), reading("n1/gpu0", "n1/gpu1"))
    assert (event.device, rows(block)) == ("n1", {"n1/gpu1": 0})


def test_a_source_that_knows_less_changes_nothing_and_jobs_add_up(merge):
    less = Inventory(0, "n1", (Gpu(0, pci(0), uuid(0)), Gpu(1, pci(1))))
    assert merge("scrape", less) == []
    merge("jobs", Inventory(0, "n1", jobs={0: ("slurm:1",)}))
    [inventory] = merge("scrape", Inventory(0, "n1", jobs={0: ("pod:a/b",)}))
    assert inventory.jobs == {0: ("pod:a/b", "slurm:1")}
    other = Inventory(0, "n2", found(7))
    assert merge("federate", other) == [other]


def test_names_stay_with_slots_when_cards_are_exchanged(slots):
    slots.learn(
        [Gpu(0, pci(0), uuid(1), "S1"), Gpu(1, pci(1), uuid(0), "S0"), Gpu(2, pci(2), "new")]
    )
    assert [(gpu.pci, gpu.serial) for gpu in slots.gpus] == [
        (pci(0), "S1"),
        (pci(1), "S0"),
        (pci(2), ""),
    ]


def test_a_renumbered_bus_loses_no_gpu_and_a_new_slot_takes_a_free_name(slots):
    slots.learn([*found(0, 1), Gpu(2, pci(5), uuid(2))])
    assert [gpu.pci for gpu in slots.gpus] == [pci(0), pci(1), pci(5)]
    slots.learn([Gpu(0, pci(9), uuid(9))])
    assert slots.find(pci(9)) == 3


def test_forgetting_lasts_and_renames_nothing(slots, tmp_path):
    with pytest.raises(InputError, match="unknown GPU 'gpu7'"):
        slots.forget("gpu7")
    slots.forget("gpu1")
    later = GpuSlots(tmp_path)
    later.learn(found(0, 2))
    assert [(gpu.index, gpu.pci) for gpu in later.gpus] == [(0, pci(0)), (2, pci(2))]


def test_a_damaged_list_of_slots_is_told_and_made_again(tmp_path, caplog):
    (tmp_path / "gpus.json").write_text("{")
    GpuSlots(tmp_path).learn(found(0))
    assert "gpus.json cannot be read" in caplog.text
    assert GpuSlots(tmp_path).gpus == found(0)


def test_an_xid_counts_once_and_is_never_lost(merge, working):
    def counted(source, device, xid, **details):
        return len(merge(source, Event(0, f"n1/{device}", f"xid.{xid}", "", details)))

    assert [counted("kmsg", pci(0), 48), counted("kmsg", pci(0), 48)] == [1, 1]
    assert [counted("nvml", "gpu0", 48), counted("scrape", "gpu0", 48)] == [0, 0]
    assert counted("scrape", "gpu2", 79, sticky="true") == 0
    # The kernel log has no line for these.
    assert [counted(source, "gpu1", 48) for source in ("nvml", "scrape", "nvml")] == [1, 0, 1]
    working.remove("kmsg")
    assert [counted("nvml", "gpu0", 48), counted("scrape", "gpu2", 79, sticky="true")] == [1, 1]


def test_a_zeroed_gauge_is_a_reset_only_with_no_better_witness(merge, working):
    def counted(device):
        return len(
            merge("scrape", Event(0, device, "gpu.reset", "", {"inferred_from": "xid_gauge"}))
        )

    assert [counted("n1/gpu0"), counted("n2/gpu0")] == [0, 1]
    working -= {"kmsg", "nvml"}
    assert counted("n1/gpu0") == 1
    merge("nvml", Inventory(0, "n1", found(0, 1, 2)))  # It is down, but only for one lost GPU.
    assert counted("n1/gpu0") == 0


def test_gpus_that_another_source_reads_are_not_lost_for_want_of_the_library(merge):
    lost = Event(0, "n1", "gpu.lost", "", {"inferred_from": "no_driver"})
    merge("federate", reading("n2/gpu0"))
    assert merge("nvml", lost) == [lost]
    merge("scrape", reading("n1/gpu0"))
    assert merge("nvml", lost) == []


def test_a_gpu_that_is_lent_is_not_expected(slots):
    merger = Merger("n1", "boot", slots, lambda _: True, is_lent=pci(1).__eq__)
    assert [gpu.index for gpu in merger.inventory(0).gpus] == [0, 2]
