"""The first release's detector checkpoint, taken 480 s into a simulated trace."""

from dataclasses import replace

from rackwatch.core.decisions import decode_control
from rackwatch.core.findings import Renewal
from rackwatch.models.engine import checkpoint
from rackwatch.models.engine.live import LiveRuntime
from rackwatch.models.registry import load_site
from tests.released.frozen import START_MS, V1, decoded

SAVED = (V1 / "checkpoint/detector.checkpoint").read_bytes()
BEFORE, AFTER = range(481), range(481, 900)


def detectors(state=None):
    return LiveRuntime(load_site(V1 / "replays/gb200-nvl72.yaml"), state)


def run(runtime, seconds):
    """Feeds it the trace as the service would: a tick, and then what arrives in that second."""
    trace, found = decoded((V1 / "replays/cold-plate.rwt").read_bytes()), []
    for second in (START_MS // 1000 + each for each in seconds):
        found += runtime.tick(1000 * second)
        for record in trace.records:
            if record.time_ms // 1000 == second:
                found += runtime.add_record(record)
        for block in trace.blocks:
            runtime.add_samples(runtime.narrow(block.take(block.time_ms // 1000 == second)))
    # The first release neither dated its findings nor said which owners it had met.
    known_then = (each for each in found if getattr(each, "change", "") != "met")
    return [replace(each, dating=None) for each in known_then]


def test_it_holds_an_open_episode_waiting_rows_and_a_pending_card_swap():
    state, next_offset = checkpoint.restore(SAVED)
    assert (next_offset, state.ticks, state.tick_s) == (12345, 481, START_MS // 1000 + 480)
    gpus = state.tables["gpu"].names
    assert sorted(gpus) == [f"n{node:03}/gpu{i}" for node in range(1, 19) for i in range(4)]
    episodes = [
        (key, gpus[slot], episode.asserted_s - START_MS // 1000)
        for key, by_slot in state.episodes.items()
        for slot, episode in by_slot.items()
    ]
    assert episodes == [("link.errors gpu nvlink_errors_total", "n010/gpu2", 331)]
    waiting = sorted((rows.schema.kind, len(rows.slot)) for rows in state.waiting)
    assert waiting == [
        ("gpu", 72),
        ("loop", 1),
        ("loop", 1),
        ("power", 1),
        ("power", 4),
        ("pump", 2),
    ]
    assert state.swaps == [Renewal(START_MS + 480_000, "n015/gpu0")]
    assert state.identities.cards["n015/gpu0"].uuid == "GPU-replacement"


def test_restored_detectors_find_what_uninterrupted_ones_do():
    restored = run(detectors(checkpoint.restore(SAVED)[0]), AFTER)
    released = (V1 / "checkpoint/findings.txt").read_bytes().splitlines()
    assert restored == [decode_control(line) for line in released]
    uninterrupted = detectors()
    run(uninterrupted, BEFORE)
    assert restored == run(uninterrupted, AFTER)


def test_only_its_baselines_show_the_gpu_to_be_hotter_than_it_was():
    def against_its_past(runtime):
        found = run(runtime, AFTER)
        return {each.target for each in found if getattr(each, "signal", "") == "baseline"}

    assert against_its_past(detectors(checkpoint.restore(SAVED)[0])) == {"n003/gpu1"}
    assert against_its_past(detectors()) == set()
