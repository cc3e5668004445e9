"""What a loop's metric names cost the anomaly rule."""

import numpy as np

from rackwatch.core.blocks import Block, Schema
from rackwatch.models.engine.runtime import Runtime
from rackwatch.models.rules import anomaly
from tests.support.scenes import START_MS, Scene


class Loops:
    def __init__(self):
        self.runtime = Runtime(Scene(racks=2, nodes=1, seconds=1).site)
        self.table = self.runtime.state.table("loop")

    def send(self, second, rack, **values):
        time_ms, schema = START_MS + 1000 * second, Schema("test", "loop", tuple(values))
        block = Block.at(time_ms, schema, [rack], np.array([list(values.values())], float))
        self.runtime.add_samples(self.runtime.narrow(block))
        return self.runtime.advance(time_ms)

    def remembered(self, word):
        return [name for name in self.table.memory if word in name]


def junk(batch, count):
    return {f"junk {batch} {number}": 1 for number in range(count)}


def test_one_loop_s_names_are_not_touched_at_another_s_readings():
    loops = Loops()
    loops.send(0, "r2", **junk(0, 50))
    loops.table.expire_columns(0, lambda _: 10)
    loops.send(5, "r1", flow_lpm=80)
    loops.table.expire_columns(11, lambda _: 10)
    assert loops.remembered("anomaly channel") == ["anomaly channel flow_lpm"]
    assert loops.remembered("junk") == []


def test_names_that_were_sent_once_are_soon_forgotten():
    loops = Loops()
    loops.send(0, "r1", flow_lpm=80, **junk(0, 50))
    loops.send(200, "r1", flow_lpm=80)
    assert loops.remembered("junk")
    loops.send(400, "r1", flow_lpm=80)
    assert loops.remembered("junk") == []


def test_a_flood_of_names_is_bounded_and_hides_no_change_in_a_live_one():
    loops, found = Loops(), []
    for second in range(0, 500, 10):
        flood = junk(second, 20_000 - 1 if second in (380, 390) else 0)
        found += loops.send(second, "r1", vibration=1 + (second >= 400), **flood)
        assert len(loops.remembered("anomaly channel")) <= anomaly.MAX_NAMES
    assert [each.evidence["channel"] for each in found] == ["vibration"]
