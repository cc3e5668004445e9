import io
import struct

import numpy as np
import pytest
import zstandard

from rackwatch.core import frames
from rackwatch.core.blocks import Block, Schema
from rackwatch.core.errors import InputError, LimitError
from rackwatch.core.records import Event, Gpu, Inventory, Tick

SCHEMA = Schema("nvml", "gpu", ("temperature_c", "power_w"))


def reading(node="n1", time_ms=1000):
    values = np.array([[60.0, 631.95], [np.nan, 0.1]])
    return Block.at(time_ms, SCHEMA, [f"{node}/gpu0", f"{node}/gpu1"], values)


def frame_of(item):
    [(_, frame)] = frames.encode(item)
    return frame


def rows(block):
    names = [block.devices[i] for i in block.device_index]
    return sorted(zip(names, block.time_ms.tolist(), map(repr, block.values.tolist()), strict=True))


def handmade(layout, matrix):
    layout, payload = zstandard.compress(layout), zstandard.compress(matrix)
    return struct.pack("<4sBBII", b"\x89RWF", 1, 0, len(layout), len(payload)) + layout + payload


LAYOUT = b'{"source":"s","kind":"gpu","devices":["n1/gpu0"],"metrics":["power_w"]}'


def test_version_1_bytes_stay_readable():
    [block] = frames.Decoder().decode([handmade(LAYOUT, struct.pack("<3d", 5000, 0, 7.5))]).blocks
    assert rows(block) == [("n1/gpu0", 5000, "[7.5]")]


def test_a_schema_id_ignores_column_order_and_never_changes():
    assert (
        SCHEMA.id == Schema("nvml", "gpu", ("power_w", "temperature_c")).id == 3108114917788227910
    )
    assert SCHEMA.id != Schema("dcgm", "gpu", SCHEMA.metrics).id


def test_frames_of_many_nodes_become_one_exact_block():
    sent = [reading("n1"), reading("n2"), reading("n1", 2000)]
    decoded = frames.Decoder().decode(map(frame_of, sent))
    [block] = decoded.blocks
    assert rows(block) == sorted(row for each in sent for row in rows(each))
    assert decoded.owners == ["n1", "n2", "n1"]


def test_a_block_is_cut_by_owner_and_size():
    rng = np.random.default_rng(1)
    count = 100_000
    index, time_ms = rng.integers(0, 2, count), np.arange(count)
    block = Block(SCHEMA, ("a/gpu0", "b/gpu0"), index, time_ms, rng.random((count, 2)))
    owners, encoded = zip(*frames.encode(block), strict=True)
    assert owners == ("a", "a", "b", "b")
    assert rows(frames.Decoder().decode(encoded).blocks[0]) == rows(block)


def test_layouts_that_share_a_device_name_it_once():
    one = Block.at(3000, SCHEMA, ["n1/gpu1"], np.array([[1.0, 2.0]]))
    [block] = frames.Decoder().decode([frame_of(reading()), frame_of(one)]).blocks
    assert block.devices == ("n1/gpu0", "n1/gpu1")
    assert rows(block) == sorted(rows(reading()) + rows(one))


def test_records_survive():
    sent = [
        Event(1, "n1/gpu0", "xid.79", "é", {"pid": "4"}),
        Inventory(2, "n1", (Gpu(0),)),
        Tick(3),
    ]
    encoded = [frame_of(record) for record in sent]
    assert frames.Decoder().decode(encoded).records == sent
    assert [frames.is_tick(frame) for frame in encoded] == [False, False, True]


@pytest.mark.parametrize(
    ("frame", "reason"),
    [
        (b"hello, this is not a frame", "not a Rackwatch frame"),
        (frame_of(reading())[:-3], "corrupt"),
        (b"\x89RWF\x02" + frame_of(reading())[5:], "version 2"),
        (handmade(LAYOUT, bytes(17)), "does not fit"),
        (handmade(LAYOUT, struct.pack("<3d", 1, 1, 1)), "outside its layout"),
        (handmade(LAYOUT, struct.pack("<3d", np.nan, 0, 1)), "not in milliseconds"),
        (handmade(LAYOUT, bytes(24 * 2**20)), "the limit is"),
        (handmade(LAYOUT.replace(b'"gpu"', b'"toaster"'), bytes(24)), "layout.kind"),
        (handmade(LAYOUT.replace(b'"n1/gpu0"', b'"a/gpu0","b/gpu0"'), bytes(24)), "one node"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_frame_is_refused_and_its_neighbours_are_kept(frame, reason):
    decoded = frames.Decoder().decode([frame_of(reading()), frame, frame_of(reading("n2"))])
    assert list(decoded.refused) == [1]
    assert reason in str(decoded.refused[1])
    assert sum(map(len, decoded.blocks)) == 4


def test_no_flipped_bit_changes_a_value():
    frame = frame_of(reading())
    for bit in range(8 * len(frame)):
        damaged = bytearray(frame)
        damaged[bit // 8] ^= 1 << bit % 8
        decoded = frames.Decoder().decode([bytes(damaged)])
        assert decoded.refused or rows(decoded.blocks[0]) == rows(reading())


def test_times_outside_the_range_refuse_only_their_frame():
    sent = [frame_of(reading(node, time_ms)) for node, time_ms in [("a", 1), ("b", 5), ("c", 9)]]
    decoded = frames.Decoder().decode(sent, earliest_ms=2, latest_ms=8)
    assert sorted(decoded.refused) == [0, 2]
    assert decoded.blocks[0].devices == ("b/gpu0", "b/gpu1")


def test_limits_on_devices_and_on_json_values():
    devices = [f"n/gpu{i}" for i in range(frames.MAX_DEVICES + 1)]
    with pytest.raises(LimitError, match="devices in one frame"):
        frame_of(Block.at(0, SCHEMA, devices, np.zeros((len(devices), 2))))
    wordy = Event(5, "n1", "note", '[{",\\' * frames.MAX_JSON_VALUES)  # Text is one value.
    many = Event(5, "n1", "note", details=dict.fromkeys(map(str, range(60_000)), ""))
    decoded = frames.Decoder().decode(map(frame_of, (wordy, many)))
    assert decoded.records == [wordy] and isinstance(decoded.refused[1], LimitError)


def test_batches_bound_the_decompressed_size_and_count_a_shared_layout_once():
    frame = handmade(LAYOUT, bytes(2400))
    assert frames.decompressed_bytes(frame) == len(LAYOUT) + 2400
    assert [len(b) for b in frames.batches([frame] * 5, 4800)] == [2, 2, 1]
    padded = LAYOUT + b" " * 1000
    assert [len(b) for b in frames.batches([handmade(padded, bytes(24))] * 5, 4800)] == [5]
    distinct = [handmade(padded + b" " * count, bytes(24)) for count in range(5)]
    assert [len(b) for b in frames.batches(distinct, 4800)] == [2, 2, 1]


def test_a_decoder_bounds_each_batch_and_counts_only_the_layouts_that_are_new_to_it():
    def sizes(decoder, sent):
        return [len(decoded.frames) for decoded in decoder.batches(sent, 4800)]

    assert sizes(frames.Decoder(), [handmade(LAYOUT, bytes(2400))] * 5) == [2, 2, 1]
    assert sizes(frames.Decoder(), [frame_of(Event(1, "n1", "note", "x" * 600))] * 3) == [2, 1]
    distinct = [handmade(LAYOUT + b" " * (1000 + count), bytes(24)) for count in range(5)]
    assert sizes(decoder := frames.Decoder(), distinct) == [2, 2, 1]
    assert sizes(decoder, distinct) == [5]


def test_each_batch_has_its_own_frames_and_refusals():
    sent = [frame_of(reading("a")), b"rubbish", frame_of(reading("b", 9000))]
    first, second = frames.Decoder().batches(sent, 1, latest_ms=5000)
    assert (first.frames, first.owners, first.refused) == (sent[:1], ["a"], {})
    assert (second.frames, sorted(second.refused), second.blocks) == (sent[1:], [0, 1], [])


def test_split_names_the_byte_where_a_stream_breaks():
    frame = frame_of(reading())
    stream = frames.split(io.BytesIO(frame + frame[:-1]))
    assert next(stream) == frame
    with pytest.raises(InputError, match=f"byte {len(frame)}: the frame is cut short"):
        next(stream)


@pytest.mark.parametrize(("first_c", "rejected", "highest_c"), [(999, 1, 50), (80, 0, 80)])
def test_a_stale_marker_is_a_missing_value_like_any_other(first_c, rejected, highest_c):
    values = np.array([[first_c, 300], [0, 300], [50, 300]], float)
    values.view("u8")[1, 0] = 0x7FF0000000000002
    schema = Schema("s", "gpu", ("temperature_c", "power_w"))
    kept, count = Block.at(0, schema, ["n/gpu0", "n/gpu1", "n/gpu2"], values).within_bounds()
    assert (count, np.fmax.reduce(kept.values)[0]) == (rejected, highest_c)


def test_an_impossible_value_goes_and_its_row_stays():
    schema = Schema("s", "gpu", ("utilization_pct", "power_w", "own"))
    block = Block.at(0, schema, ["n/gpu0"], np.array([[4294967295, 300, np.inf]]))
    kept, rejected = block.within_bounds()
    assert (rejected, kept.sample_count, kept.values[0, 1]) == (2, 1, 300)
