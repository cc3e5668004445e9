import numpy as np
import pytest

from rackwatch.core import frames
from rackwatch.core.blocks import Block, Schema
from rackwatch.core.errors import InputError
from rackwatch.pipeline.frame_cache import KEPT_S, FrameCache

SCHEMA = Schema("nvml", "gpu", ("power_w",))


def frame_of(seed, rows=40):
    values = np.random.default_rng(seed).random((rows, 1))
    block = Block(SCHEMA, ("n1/gpu0",), np.zeros(rows, int), 1000 + np.arange(rows), values)
    [(_, frame)] = frames.encode(block)
    return frame


def test_readers_share_one_matrix():
    shared = FrameCache()
    _, owner, matrix, _ = shared.unpack(frame_of(1))
    assert (owner, matrix) == frames.Unpacker().unpack(frame_of(1))[1:3]
    assert shared.unpack(frame_of(1))[2] is matrix


def test_a_slow_stream_holds_only_its_last_few_seconds():
    now_s = 0
    shared = FrameCache(clock_s=lambda: now_s)
    first = shared.unpack(frame_of(0))
    one_bytes = shared.held_bytes
    for now_s in range(1, 100):
        shared.unpack(frame_of(now_s))
    assert shared.held_bytes <= (KEPT_S + 1) * one_bytes
    again = shared.unpack(frame_of(0))
    assert again is not first and again[:3] == first[:3]


def test_the_oldest_make_room_and_are_still_read_right():
    shared = FrameCache(max_bytes=4500)
    matrices = [shared.unpack(frame_of(seed))[2] for seed in range(4)]
    assert 0 < shared.held_bytes <= 4500
    again = [shared.unpack(frame_of(seed))[2] for seed in (3, 2, 1, 0)][::-1]
    assert again == matrices
    assert [a is b for a, b in zip(again, matrices, strict=True)] == [False, False, True, True]
    assert len(shared.unpack(frame_of(9, rows=250))[2]) == 6000
    assert shared.held_bytes == 0


def test_damage_is_found_though_the_sound_bytes_are_held():
    shared, damaged = FrameCache(), bytearray(frame_of(1))
    damaged[-100] ^= 1
    shared.unpack(frame_of(1))
    with pytest.raises(InputError, match="corrupt"):
        shared.unpack(bytes(damaged))


def test_a_held_frame_meets_each_readers_own_limits():
    decoder = frames.Decoder(FrameCache().unpack)
    [(_, frame)] = frames.encode(Block.at(1000, SCHEMA, ["n1/gpu0"], np.array([[631.95]])))
    assert decoder.decode([frame]).blocks[0].values.tolist() == [[631.95]]
    assert "retention" in str(decoder.decode([frame], earliest_ms=2000).refused[0])
    assert "future" in str(decoder.decode([frame], latest_ms=500).refused[0])
