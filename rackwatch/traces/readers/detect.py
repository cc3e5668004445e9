"""Finds a file's format from its content and hands it to the reader for that."""

import shutil
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import BinaryIO, Protocol

from rackwatch.core.errors import InputError
from rackwatch.core.frames import MAGIC
from rackwatch.core.records import Item
from rackwatch.traces.readers import (
    dcgmi,
    delimited,
    dmon,
    kernel_log,
    parquet,
    prometheus,
    smi_query,
    streams,
    trace,
)
from rackwatch.traces.readers.base import Hints, Progress, Warn


class TextReader(Protocol):
    """A reader of one text format, which can tell that format from a file's start."""

    def recognises(self, head: str) -> bool: ...

    def read(self, stream: BinaryIO, hints: Hints, warn: Warn) -> Iterator[Item]: ...


Chosen = Callable[[TextReader], None]  # Told which reader takes a text file.

# The first that recognises a file reads it, so the least particular comes last.
TEXT_READERS: tuple[TextReader, ...] = (prometheus, dcgmi, smi_query, kernel_log, dmon, delimited)

_PARQUET_MAGIC = b"PAR1"
_UNREADABLE = {
    b"PK\x03\x04": "this is a zip archive or a workbook; unpack it, or save the sheet as CSV",
    b"\xd0\xcf\x11\xe0": "this is an Excel workbook; save the sheet as CSV",
    b"\x28\xb5\x2f\xfd": "this is compressed with zstd; unpack it first",
    b"LPKSHHRH": "this is a binary journal; print it with journalctl --file FILE -k -o short-iso",
}


def read_file(
    path: Path, hints: Hints, warn: Warn, progress: Progress, chosen: Chosen = lambda _: None
) -> Iterator[Item]:
    """Everything in a file or a pipe. Errors and warnings start with its name."""
    try:
        with path.open("rb") as file:
            yield from _read(file, hints, lambda text: warn(f"{path}: {text}"), progress, chosen)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror or error}") from None
    except InputError as error:
        raise type(error)(f"{path}: {error}") from None


def read_csv_body(body: bytes) -> list[Item]:
    """A plain CSV that was sent to the service. It is read whole or refused whole."""
    return delimited.read_strictly(streams.as_stream(streams.as_utf8(iter([body]))))


def _chunks(file: BinaryIO, progress: Progress) -> streams.Chunks:
    while chunk := file.read(streams.CHUNK_BYTES):
        progress(len(chunk))
        yield chunk


def _read(
    file: BinaryIO, hints: Hints, warn: Warn, progress: Progress, chosen: Chosen
) -> Iterator[Item]:
    content = streams.Unzipped(_chunks(file, progress))
    head, chunks = streams.peek(iter(content))
    if content.cut_short and not head:
        raise InputError("the compressed file is cut short before any of its content")
    for magic, reason in _UNREADABLE.items():
        if head.startswith(magic):
            raise InputError(reason)
    if head.startswith(MAGIC):
        yield from trace.read(streams.as_stream(chunks), hints, warn)
    elif head.startswith(_PARQUET_MAGIC):
        # Parquet's index is at its end, and neither a pipe nor gzip can go there and back.
        with tempfile.TemporaryFile() as copy:
            shutil.copyfileobj(streams.as_stream(chunks), copy)
            yield from parquet.read(copy, hints, warn)
    else:
        chunks = streams.as_utf8(chunks)
        if content.compressed:
            chunks = streams.without_cut_line(chunks, lambda: content.cut_short)
        yield from _read_text(chunks, hints, warn, chosen)
    if content.cut_short:
        warn("the compressed file is cut short; what came before the cut was read")


def _read_text(chunks: streams.Chunks, hints: Hints, warn: Warn, chosen: Chosen) -> Iterator[Item]:
    head, chunks = streams.peek(chunks)
    text = head.decode(errors="ignore")
    if not text.strip():
        raise InputError("the file is empty")
    for reader in TEXT_READERS:
        if reader.recognises(text):
            chosen(reader)
            return reader.read(streams.as_stream(chunks), hints, warn)
    raise InputError(
        f"the format is not recognised; it starts {text.strip().splitlines()[0][:60]!r}. Rackwatch"
        " reads CSV, TSV, Parquet, nvidia-smi -q, --query-gpu and dmon, dcgmi dmon, Prometheus"
        " scrapes and query_range JSON, kernel logs and its own traces"
    )
