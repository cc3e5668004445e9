"""Finds the frames in a request body or a file, and deals them into runs."""

from collections.abc import Iterable, Iterator
from typing import IO

from rackwatch.core.errors import InputError
from rackwatch.core.frames.decoding import BATCH_BYTES, Decoder
from rackwatch.core.frames.wire import (
    HEADER,
    MAGIC,
    MAX_BODY_DECOMPRESSED_BYTES,
    MAX_FRAME_BYTES,
    TEXT_WEIGHT,
    decompressed_bytes,
    layout_and_payload_bytes,
    read_header,
    stated_bytes,
)

_MAX_FAILED_TRIALS = 100  # Bounds the decoding that damage can cause while it is cut.


def split(stream: IO[bytes]) -> Iterator[bytes]:
    """The frames of a body or a file. Raises, with the byte offset, where the rest is not one."""
    offset = 0
    while header := stream.read(HEADER.size):
        try:
            _, _, size = read_header(header)
            frame = header + stream.read(size - HEADER.size)
            if len(frame) < size:
                raise InputError("the frame is cut short")
        except InputError as error:
            raise type(error)(f"byte {offset}: {error}") from None
        yield frame
        offset += size


def cut(source: bytes | IO[bytes]) -> Iterator[bytes]:
    """Like `split`, but damage becomes a piece of its own, which decoding refuses with a reason."""
    data, stream = (source, None) if isinstance(source, bytes) else (b"", source)
    start = trials = tried_bytes = 0
    while stream or start < len(data):
        if stream and len(data) - start <= MAX_FRAME_BYTES + len(MAGIC):
            more = stream.read(MAX_FRAME_BYTES)
            data, start, stream = data[start:] + more, 0, stream if more else None
            continue
        following = data.find(MAGIC, start + 1)
        if following < 0:  # The last bytes may be the start of a magic.
            following = len(data) - len(MAGIC) if stream else len(data)
        try:
            end = start + read_header(data, start)[2]
        except InputError:
            end = following
        # Compressed bytes may spell the magic by chance, and a wrong length may swallow frames.
        if end > following:
            if trials >= _MAX_FAILED_TRIALS or end > len(data):
                end = following
            elif tried_bytes <= MAX_BODY_DECOMPRESSED_BYTES:  # Past that, believe the length.
                tried_bytes += decompressed_bytes(frame := data[start:end])
                if Decoder().decode([frame]).refused:
                    end, trials = following, trials + 1
        yield data[start:end]
        start = end


def batches(frames: Iterable[bytes], batch_bytes: int = BATCH_BYTES) -> Iterator[list[bytes]]:
    """Runs of frames that would each decode to about `batch_bytes` at most, by their headers."""
    batch: list[bytes] = []
    layouts: set[bytes] = set()  # Frames that have the same one share it once it is decoded.
    size = 0
    for frame in frames:
        batch.append(frame)
        layout, payload_bytes = layout_and_payload_bytes(frame)
        size += payload_bytes if layout else TEXT_WEIGHT * payload_bytes
        if layout not in layouts:
            layouts.add(layout)
            size += TEXT_WEIGHT * stated_bytes(layout)
        if size >= batch_bytes:
            yield batch
            batch, layouts, size = [], set(), 0
    if batch:
        yield batch
