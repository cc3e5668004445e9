"""The frame: the one binary form of telemetry, on the wire, in the log and in trace files.

A frame is a header, a compressed layout and a compressed payload; docs/formats.md has the bytes.
Frames carry their own length, so a request body or a trace file is just frames end to end.
"""

from rackwatch.core.frames.decoding import Decoded, Decoder, OutOfTimeError
from rackwatch.core.frames.encoding import encode, encode_record
from rackwatch.core.frames.layouts import MAX_DEVICES, MAX_METRICS, Layout
from rackwatch.core.frames.streams import batches, cut, split
from rackwatch.core.frames.unpacking import Subject, Unpack, Unpacked, Unpacker
from rackwatch.core.frames.wire import (
    MAGIC,
    MAX_BODY_DECOMPRESSED_BYTES,
    MAX_DECOMPRESSED_BYTES,
    MAX_FRAME_BYTES,
    MAX_JSON_VALUES,
    VERSION,
    decompressed_bytes,
    is_telemetry,
    is_tick,
)

__all__ = [
    "MAGIC",
    "MAX_BODY_DECOMPRESSED_BYTES",
    "MAX_DECOMPRESSED_BYTES",
    "MAX_DEVICES",
    "MAX_FRAME_BYTES",
    "MAX_JSON_VALUES",
    "MAX_METRICS",
    "VERSION",
    "Decoded",
    "Decoder",
    "Layout",
    "OutOfTimeError",
    "Subject",
    "Unpack",
    "Unpacked",
    "Unpacker",
    "batches",
    "cut",
    "decompressed_bytes",
    "encode",
    "encode_record",
    "is_telemetry",
    "is_tick",
    "split",
]
