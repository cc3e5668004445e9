import numpy as np
import pytest
import zstandard

from rackwatch.core import frames
from rackwatch.core.blocks import Block, Schema
from rackwatch.core.errors import InputError
from rackwatch.pipeline.frame_cache import FrameCache

SCHEMA = Schema("nvml", "gpu", ("power_w",))


def compressed(seed, size=1000):
    matrix = np.random.default_rng(seed).bytes(size)
    return zstandard.ZstdCompressor(write_checksum=True).compress(matrix)


def test_three_readers_share_one_matrix_and_the_last_frees_it():
    shared = FrameCache()
    matrix = shared.keep(compressed(1))
    assert matrix == zstandard.decompress(compressed(1))
    assert shared.keep(compressed(1)) is matrix
    assert shared.take(compressed(1)) is matrix
    assert shared.held_bytes == 0


def test_a_last_reader_that_comes_first_keeps_nothing():
    shared = FrameCache()
    assert shared.take(compressed(1)) == zstandard.decompress(compressed(1))
    assert shared.held_bytes == 0


def test_the_oldest_make_room_and_are_still_read_right():
    shared = FrameCache(max_bytes=5000)
    matrices = [shared.keep(compressed(seed)) for seed in range(4)]
    assert 0 < shared.held_bytes <= 5000
    taken = [shared.take(compressed(seed)) for seed in range(4)]
    assert taken == matrices
    assert [a is b for a, b in zip(taken, matrices, strict=True)] == [False, False, True, True]
    assert len(shared.keep(compressed(9, size=6000))) == 6000
    assert shared.held_bytes == 0


@pytest.mark.parametrize("read", [FrameCache.keep, FrameCache.take])
def test_damage_is_found_though_the_sound_bytes_are_held(read):
    shared, damaged = FrameCache(), bytearray(compressed(1))
    damaged[500] ^= 1
    shared.keep(compressed(1))
    with pytest.raises(InputError, match="corrupt"):
        read(shared, bytes(damaged))


def test_a_held_frame_meets_each_readers_own_limits():
    decoder = frames.Decoder(FrameCache().keep)
    [(_, frame)] = frames.encode(Block.at(1000, SCHEMA, ["n1/gpu0"], np.array([[631.95]])))
    assert decoder.decode([frame]).blocks[0].values.tolist() == [[631.95]]
    assert "retention" in str(decoder.decode([frame], earliest_ms=2000).refused[0])
    assert "future" in str(decoder.decode([frame], latest_ms=500).refused[0])
