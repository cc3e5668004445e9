"""A file's bytes as readers want them: unzipped, in UTF-8, and read once, as a pipe must be."""

import bz2
import codecs
import gzip
import io
import lzma
import re
import zlib
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import chain
from typing import Any, BinaryIO

import charset_normalizer

from rackwatch.core.errors import InputError
from rackwatch.traces.readers.base import Warn

HEAD_BYTES = 2**16
CHUNK_BYTES = 2**20

Chunks = Iterator[bytes]

_UNZIPPERS: dict[bytes, Callable[[BinaryIO], io.BufferedIOBase]] = {
    b"\x1f\x8b": lambda stream: gzip.GzipFile(fileobj=stream),
    b"BZh91AY&SY": bz2.BZ2File,
    b"\xfd7zXZ\x00": lzma.LZMAFile,
}
_UNICODE = ["utf_8", "utf_16", "utf_16_le", "utf_16_be", "utf_32", "utf_32_le", "utf_32_be"]
# Latin-1 has a character for every byte, so that a damaged byte does not cost the whole file.
_EIGHT_BIT = ["cp1252", "latin_1"]
_SAMPLE_BYTES = 2**10
_PLAIN_BYTES = bytes(range(1, 128))
_COLOUR = re.compile(rb"\x1b\[[0-9;]*[mK]")
_CONTROL_BYTES = bytes(set(range(1, 32)) - set(b"\t\n\v\f\r\b\x1a\x1b"))
_NOT_TEXT = "this is binary data or damaged text, and neither Parquet nor a Rackwatch trace"


class _ChunkReader(io.RawIOBase):
    def __init__(self, chunks: Iterable[bytes]) -> None:
        self._chunks = filter(None, chunks)
        self._rest = memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        rest = self._rest or memoryview(next(self._chunks, b""))
        size = min(len(buffer), len(rest))
        buffer[:size], self._rest = rest[:size], rest[size:]
        return size


def as_stream(chunks: Iterable[bytes]) -> BinaryIO:
    return io.BufferedReader(_ChunkReader(chunks), HEAD_BYTES)


def peek(chunks: Chunks) -> tuple[bytes, Chunks]:
    """The first bytes, and the whole content again."""
    head = b""
    while len(head) < HEAD_BYTES and (chunk := next(chunks, None)) is not None:
        head += chunk
    return head[:HEAD_BYTES], chain([head], chunks)


class Unzipped:
    """Content, compressed or not. `cut_short` is known once it has all been read."""

    def __init__(self, chunks: Chunks) -> None:
        head, self._chunks = peek(chunks)
        self._unzip = next((u for magic, u in _UNZIPPERS.items() if head.startswith(magic)), None)
        self.compressed = self._unzip is not None
        self.cut_short = False

    def __iter__(self) -> Chunks:
        if self._unzip is None:
            yield from self._chunks
            return
        try:
            with self._unzip(as_stream(self._chunks)) as stream:
                while chunk := stream.read1(CHUNK_BYTES):
                    yield chunk
        except EOFError:
            self.cut_short = True
        except (OSError, zlib.error, lzma.LZMAError) as error:
            raise InputError(f"the compressed data is corrupt: {error}") from None


def _without_zeros(head: bytes) -> bytes:
    """The runs that a crash leaves would drown the sample. Dropping fours shifts no character."""
    return b"".join(four for at in range(0, len(head), 4) if any(four := head[at : at + 4]))


def _encoding(head: bytes, telling_byte: int) -> str:
    # The library rules out an encoding for one bad byte, so the sample is short, and ends at a
    # multiple of four after two ASCII bytes, which is between characters in every encoding.
    fours = range(telling_byte // 4 * 4 + 4, len(head) + 1, 4)
    ends = (end for end in fours if head[end - 2 : end].isascii())
    sample = head[: min(ends, key=lambda end: abs(end - _SAMPLE_BYTES), default=None)]
    match = charset_normalizer.from_bytes(
        sample, cp_isolation=_UNICODE + _EIGHT_BIT, preemptive_behaviour=False
    ).best()
    if match is None:
        raise InputError(_NOT_TEXT)
    return match.encoding


def _transcoded(chunks: Chunks, warn: Warn) -> Chunks:
    """Plain ASCII tells nothing, and the first degree sign may come a gigabyte into the file."""
    held = b""
    for chunk in chunks:
        if not chunk.isascii() or b"\0" in chunk:
            telling_byte = len(held) + len(chunk) - len(chunk.lstrip(_PLAIN_BYTES))
            start = max(0, telling_byte - _SAMPLE_BYTES)
            held += chunk
            yield held[:start]
            stream = as_stream(chain([held[start:]], chunks))
            head = _without_zeros(stream.read(HEAD_BYTES))
            rest = chain([head], iter(partial(stream.read, CHUNK_BYTES), b""))
            yield from _decoded(rest, _encoding(head, telling_byte - start), warn)
            return
        yield held
        held = chunk
    yield held


def _decoded(chunks: Chunks, encoding: str, warn: Warn) -> Chunks:
    decoder = codecs.getincrementaldecoder(encoding)("replace")
    # One encoding serves the whole file, so what does not fit it must not pass in silence.
    garbled = encoding == "latin_1"
    for chunk in chain(filter(None, chunks), [b""]):
        text = decoder.decode(chunk, final=not chunk)
        garbled |= text.count("\ufffd") > chunk.count("\ufffd".encode())
        garbled |= encoding in _EIGHT_BIT and not chunk.decode(errors="ignore").isascii()
        # Joined files have a byte order mark at each seam; pasted text has no-break spaces.
        yield text.replace("\ufeff", "").replace("\u00a0", " ").replace("\0", "").encode()
    if garbled:
        warn(
            f"the text is damaged or mixes encodings: read as {encoding}, some of its characters"
            " other than ASCII may be garbled"
        )


def as_utf8(chunks: Chunks, warn: Warn) -> Chunks:
    """Text in any common encoding as UTF-8 whose lines end in LF or CRLF."""
    chunks = _transcoded(chunks, warn)
    head, chunks = peek(_COLOUR.sub(b"", chunk) if b"\x1b" in chunk else chunk for chunk in chunks)
    if len(head) - len(head.translate(None, _CONTROL_BYTES)) > len(head) / 50:
        raise InputError(_NOT_TEXT)
    if b"\n" not in head:
        return (chunk.replace(b"\r", b"\n") for chunk in chunks)
    return chunks


def without_cut_line(chunks: Chunks, is_cut_short: Callable[[], bool]) -> Chunks:
    """Holds back an unfinished line until it is known that the text really ends there."""
    held = b""
    for chunk in chunks:
        held += chunk
        end = held.rfind(b"\n") + 1 if len(held) < 4 * CHUNK_BYTES else len(held)
        yield held[:end]
        held = held[end:]
    if not is_cut_short():
        yield held
