"""Prometheus scrapes, OpenMetrics files, the JSON replies to queries, and exports."""

import io
import re
from collections.abc import Iterator
from itertools import chain, islice
from typing import BinaryIO

from rackwatch.collectors.formats.prometheus import SAMPLE, split_lines
from rackwatch.collectors.formats.series import Samples
from rackwatch.core.errors import InputError
from rackwatch.core.records import Item
from rackwatch.traces.readers import labelled, streams
from rackwatch.traces.readers.base import Hints, Warn
from rackwatch.traces.readers.prometheus_json import Caveats, QueryReply
from rackwatch.traces.readers.scrapes import Scrapes
from rackwatch.traces.readers.victoriametrics import EXPORT, Export

_JSON = re.compile(
    r'^[ \t\[]*+\{\s*"(?:status"\s*:\s*"(?:success|error)"|metric"\s*:\s*\{|resultType"'
    r'|data"\s*:\s*\{\s*"result|result"\s*:\s*\[\s*\{\s*"metric")'
    r'|"resultType"\s*:\s*"(?:matrix|vector)"',
    re.MULTILINE,
)
_METADATA = re.compile(r"^[ \t]*+# (?:HELP [\w:]+ |TYPE [\w:]+ [a-z]+\s*$)", re.MULTILINE)
_LINE_END = re.compile(rb"[\r\n]")
_PIECE_CHARACTERS = 2**22
_PIECE_BYTES = 2**18


def recognises(head: str) -> bool:
    if _JSON.search(head) or EXPORT.search(head) or _METADATA.search(head):
        return True
    lines = [line for line in head.splitlines() if line.strip() and not line.startswith("#")]
    names = [match[1] for match in map(SAMPLE.fullmatch, lines) if match]
    if any('="' in name for name in names):
        return True
    return bool(names) and sum("_" in name for name in names) >= max(1, len(lines) - 1)


def read(stream: BinaryIO, hints: Hints, warn: Warn) -> Iterator[Item]:
    head, chunks = streams.peek(iter(lambda: stream.read(_PIECE_BYTES), b""))
    start = head.decode(errors="ignore")
    if EXPORT.search(start):
        export = Export()
        exported = export.samples(streams.as_stream(chunks), warn)
        yield from labelled.items("prometheus", export.series, exported, hints, from_query=True)
    elif _JSON.search(start):
        reply = QueryReply(Caveats(warn))
        parsed = _query_samples(reply, streams.as_stream(chunks), warn)
        yield from labelled.items("prometheus", reply.series, parsed, hints, from_query=True)
    else:
        scrapes = Scrapes(labelled.interval_ms(hints, 30), hints.timezone)
        parsed = _scraped_samples(scrapes, chunks, warn)
        yield from labelled.items("prometheus", scrapes.series, parsed, hints)
        labelled.warn_of_lines(scrapes.unreadable, "the sample is damaged or cut short", warn)


def _scraped_samples(scrapes: Scrapes, chunks: streams.Chunks, warn: Warn) -> Iterator[Samples]:
    lines = chain.from_iterable(map(split_lines, _pieces(chunks, warn)))
    for first in lines:
        yield scrapes.feed(chain([first], islice(lines, labelled.BATCH_LINES - 1)))


def _pieces(chunks: streams.Chunks, warn: Warn) -> Iterator[bytes]:
    """Runs of whole lines. A line that is too long comes in parts, to bound memory."""
    whole, held, most = b"", b"", labelled.MAX_LINE_LENGTH
    for chunk in chunks:
        held += chunk
        if len(held) > most and not _LINE_END.search(held, 0, most):
            yield held[:most]
            held = held[most:]
        if end := max(held.rfind(b"\n"), held.rfind(b"\r", 0, -1)) + 1:  # LF may follow a last CR.
            whole, held = held[:end], held[end:]
            yield whole
    if whole and not held.endswith(b"\r") and _is_cut(whole.splitlines()[-1], held):
        warn("the last line is cut short and was skipped")
    else:
        yield held


def _is_cut(line_before: bytes, last_line: bytes) -> bool:
    """Whether the last line was cut inside its timestamp, which would date it decades back."""
    before, last = (SAMPLE.fullmatch(x.decode(errors="replace")) for x in (line_before, last_line))
    if before and last and before[3] and len(last[3] or "") < len(before[3].partition(".")[0]):
        return bool(last[3]) or last[1].partition("{")[0] == before[1].partition("{")[0]
    return False


def _query_samples(reply: QueryReply, stream: BinaryIO, warn: Warn) -> Iterator[Samples]:
    text = io.TextIOWrapper(stream, "utf-8", errors="replace")
    while piece := text.read(_PIECE_CHARACTERS):
        yield from reply.feed(piece)
    if reply.cut_short:
        problem = f"the JSON is cut short in series {len(reply.series) + 1}"
        if not reply.series:
            raise InputError(problem)
        warn(f"{problem}; those before it were read")
    elif not reply.series:
        raise InputError("the query matched no series; check its selector and its time range")
