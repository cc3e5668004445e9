from collections import Counter
from dataclasses import replace

import pytest

from rackwatch.core.errors import InputError
from rackwatch.core.report import Report
from rackwatch.core.settings.site import Site
from rackwatch.traces.backtest import Outcome, backtest, in_stretches
from tests.support.scenes import START_MS, Scene
from tests.support.stores import HOUR, action


def scene(**settings):
    return (
        Scene(racks=2, interval_s=5, **settings)
        .set("n1/gpu0", 100, 300, clock_event_reasons=0x20)
        .set("n2/gpu0", 100, pcie_replays_total=lambda s: (s - 100) // 5)
        .set("n3/gpu0", 200, clock_event_reasons=0x80)
        .set("n8/gpu0", 200, 260, clock_event_reasons=0x20)
        .event(235, "n5/gpu1", "xid.79")
    )


def items(of):
    return [*of.blocks(), *of.events]


def targets(incidents):
    return [each["target"] for each in incidents]


def test_new_gone_and_changed_incidents_and_their_cost():
    rules = {
        "gpu.thermal_throttle": {"for_s": 100},
        "link.errors": {"pcie_replays_per_min": 5},
        "gpu.xid": {"severity": "warning"},
    }
    result = backtest([items(scene())], scene().site, scene(rules=rules).site)
    assert [targets(result[each]) for each in ("new", "gone", "unchanged")] == [
        ["n2/gpu0"],
        ["n8/gpu0"],
        ["n3/gpu0"],
    ]
    changes = {each["candidate"]["target"]: each["fields"] for each in result["changed"]}
    assert changes == {"n1/gpu0": ["opened_at"], "n5/gpu1": ["severity", "opened_at", "actions"]}
    costs = [
        [result[side][key] for key in ("pages", "drains", "gpu_hours_out")]
        for side in ("baseline", "candidate")
    ]
    assert costs == [[1, 1, 0.4], [0, 0, 0]]  # Four GPUs for six minutes.


def test_stretches_give_what_one_replay_gives():
    whole = scene()

    def read(start_ms, end_ms):
        for block in whole.blocks():
            yield block.take((block.time_ms >= start_ms) & (block.time_ms < end_ms))
        yield from (event for event in whole.events if start_ms <= event.time_ms < end_ms)

    history = in_stretches(read, START_MS - 90_000, START_MS + 600_000, 70_001, lambda *_: None)
    found = backtest(history, whole.site, whole.site)["unchanged"]
    expected = [each.to_dict() for each in whole.replay().incidents]
    assert len(expected) == 4
    assert [{key: each[key] for key in expected[0]} for each in found] == expected


def test_a_racks_drain_covers_its_nodes_once_and_ends_at_its_release():
    steps = [(0, "drain", "n1"), (1, "drain", "r1"), (2, "release", "n1"), (3, "release", "r1")]
    steps += [(9, "drain", "n1"), (9, "drain", "n9")]
    actions = [action(at_ms=at * HOUR, type=type_, target=target) for at, type_, target in steps]
    actions.append(replace(actions[0], target="n3", status="blocked"))
    gpus, racks = Counter(n1=4, n2=8, n3=4), {"n1": "r1", "n2": "r1", "n3": "r2"}
    totals = Outcome(Report(end_ms=10 * HOUR, actions=actions), gpus, racks).totals()
    assert (totals["drains"], totals["blocked_drains"]) == (4, 1)
    assert (totals["node_hours_out"], totals["gpu_hours_out"]) == (4 + 2 + 1, 16 + 16 + 4)


def test_an_empty_history_is_not_a_clean_bill_of_health():
    with pytest.raises(InputError, match="no telemetry"):
        backtest([[]], Site(), Site())
