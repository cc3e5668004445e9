"""A file's bytes as readers want them: unzipped, in UTF-8, and read once, as a pipe must be."""

import bz2
import codecs
import gzip
import io
import lzma
import re
import zlib
from collections.abc import Callable, Iterable, Iterator
from itertools import chain
from typing import Any, BinaryIO

from charset_normalizer import from_bytes

from rackwatch.core.errors import InputError

HEAD_BYTES = 2**16
CHUNK_BYTES = 2**20

Chunks = Iterator[bytes]

_UNZIPPERS: dict[bytes, Callable[[BinaryIO], io.BufferedIOBase]] = {
    b"\x1f\x8b": lambda stream: gzip.GzipFile(fileobj=stream),
    b"BZh91AY&SY": bz2.BZ2File,
    b"\xfd7zXZ\x00": lzma.LZMAFile,
}
_ENCODINGS = ["utf_8", "cp1252", *(f"utf_{n}{end}" for n in (16, 32) for end in ("", "_le", "_be"))]
_COLOUR = re.compile(rb"\x1b\[[0-9;]*[mK]")
_CONTROL_BYTES = bytes(set(range(1, 32)) - set(b"\t\n\v\f\r\b\x1a\x1b"))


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


def _encoding(chunk: bytes) -> str:
    # The library needs whole characters. A multiple of four after ASCII is between two of them.
    ends = (end for end in range(len(chunk) // 4 * 4, 0, -4) if chunk[end - 2 : end].isascii())
    sample = chunk[: next(ends, None)]
    match = from_bytes(sample, cp_isolation=_ENCODINGS, preemptive_behaviour=False).best()
    return match.encoding if match else "utf_8"  # It names none for damaged text.


def _transcoded(chunks: Chunks) -> Chunks:
    """Plain ASCII tells nothing, and the first degree sign may come a gigabyte into the file."""
    decoder = None
    for chunk in chunks:
        if not decoder and not (chunk.isascii() and b"\0" not in chunk):
            decoder = codecs.getincrementaldecoder(_encoding(chunk))("replace")
        if decoder:
            # Joined files have a byte order mark at each seam; pasted text has no-break spaces.
            chunk = decoder.decode(chunk).replace("\ufeff", "").replace("\u00a0", " ").encode()
        if b"\x1b" in chunk:
            chunk = _COLOUR.sub(b"", chunk)
        yield chunk.replace(b"\0", b"")  # A crash leaves runs of zeros in a log.
    yield decoder.decode(b"", final=True).encode() if decoder else b""


def as_utf8(chunks: Chunks) -> Chunks:
    """Text in any common encoding as UTF-8 whose lines end in LF or CRLF."""
    _, chunks = peek(chunks)
    head, chunks = peek(_transcoded(chunks))
    if len(head) - len(head.translate(None, _CONTROL_BYTES)) > len(head) / 50:
        raise InputError("this is binary data, and neither Parquet nor a Rackwatch trace")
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
