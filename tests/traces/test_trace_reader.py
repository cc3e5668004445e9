import pytest

from rackwatch.core import frames
from rackwatch.core.errors import InputError
from rackwatch.core.records import Event
from rackwatch.traces.readers import trace
from tests.traces.text_reading import Reading

FRAMES = [frames.encode_record(Event(time_ms, "n1/gpu0", "xid.13")) for time_ms in range(3)]


def times(reading):
    return [event.time_ms for event in reading.events]


def test_any_damaged_byte_costs_only_its_own_frame():
    for position in range(len(FRAMES[1])):
        damaged = bytearray(FRAMES[1])
        damaged[position] ^= 0x41
        reading = Reading(trace, FRAMES[0] + damaged + FRAMES[2])
        assert times(reading) == [0, 2], position
        assert reading.warnings[0].startswith(f"byte {len(FRAMES[0])}: ")


def test_a_frame_cut_short_in_the_middle_and_at_the_end():
    reading = Reading(trace, FRAMES[0][:30] + FRAMES[1] + FRAMES[2][:-3])
    assert times(reading) == [1]
    assert len(reading.warnings) == 2


def test_reading_goes_on_after_more_rubbish_than_the_buffer_holds():
    rubbish = bytes(2 * frames.MAX_FRAME_BYTES - len(FRAMES[0]) - 2)
    assert times(Reading(trace, FRAMES[0] + rubbish + FRAMES[1])) == [0, 1]


def test_a_frame_that_holds_the_magic_is_whole(monkeypatch):
    magic = FRAMES[0][-4:]
    monkeypatch.setattr(frames.wire, "MAGIC", magic)
    monkeypatch.setattr(frames.streams, "MAGIC", magic)
    frame = magic + FRAMES[0][4:]
    assert frame.count(magic) == 2
    assert times(Reading(trace, frame * 2)) == [0, 0]


def test_a_trace_with_nothing_readable_is_an_error():
    with pytest.raises(InputError, match="version 9"):
        Reading(trace, FRAMES[0][:4] + b"\x09" + FRAMES[0][5:])
