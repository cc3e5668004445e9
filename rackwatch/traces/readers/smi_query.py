"""The saved output of `nvidia-smi -q`, once or in a loop."""

import re
import shutil
import tempfile
from collections.abc import Iterator
from typing import BinaryIO

from rackwatch.core.errors import InputError
from rackwatch.core.records import Inventory, Item
from rackwatch.traces.readers import bug_report, kernel_log, labelled
from rackwatch.traces.readers.base import DEFAULT_NODE, Hints, Warn
from rackwatch.traces.readers.smi_report import BANNER, GPU_HEADING, SmiReport, is_complaint

_KERNEL_LINE = re.compile(rb"\[ *[0-9]+\.[0-9]+\] |.*(?: kernel|NVRM): ")
_FEW_LINES = 3  # Such as a shell's prompt, or advice that goes with a complaint.


def recognises(head: str) -> bool:
    if bug_report.BANNER in head or any(map(_KERNEL_LINE.match, head.encode().splitlines())):
        return False
    lines = [text for line in head.splitlines() if (text := line.strip())]
    if BANNER in lines or any(map(GPU_HEADING.fullmatch, lines[:10])):
        return True
    # With no GPU to report on it prints only complaints. Those may lead a table too.
    others = [line for line in lines if not is_complaint(line)]
    is_table = any(re.search(r"[,;\t]", line) for line in others)
    return len(others) < min(len(lines), _FEW_LINES + 1) and not is_table


def read(stream: BinaryIO, hints: Hints, warn: Warn) -> Iterator[Item]:
    with tempfile.TemporaryFile() as copy:
        shutil.copyfileobj(stream, copy)
        copy.seek(0)
        has_log = any(map(_KERNEL_LINE.match, copy))  # A long report may come before a log.
        copy.seek(0)
        yield from (kernel_log.read if has_log else _read_reports)(copy, hints, warn)


def _read_reports(stream: BinaryIO, hints: Hints, warn: Warn) -> Iterator[Item]:
    report = SmiReport(hints.timezone, labelled.interval_ms(hints, 1))
    for line in labelled.text_lines(stream):
        report.feed(line)
    start_ms, node = report.started_ms or 0, hints.node or DEFAULT_NODE
    items = list(report.items(start_ms, node, {}))
    if not items:
        raise InputError("this nvidia-smi report lists no GPU; save the output of nvidia-smi -q")
    if report.started_ms is None:
        warn("nvidia-smi gave no Timestamp that can be read, so its times count from 1970")
    elif report.undated_count:
        warn(f"{report.undated_count} of its readings have no Timestamp; their times are guesses")
    if hints.rack:
        yield Inventory(start_ms, node, rack=hints.rack)
    yield from items
