"""Kernel logs in every usual form, Fabric Manager's log, and nvidia-bug-report.log."""

import pickle
import re
import tempfile
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import IO, BinaryIO, NamedTuple

from rackwatch.collectors.formats.kernel_messages import (
    BOOT_MARKER,
    KernelMessages,
    kernel_message,
    message_start,
)
from rackwatch.collectors.formats.log_lines import ASSUMED_YEAR, LineParser, LogLine, wall_ms
from rackwatch.collectors.formats.series import owner_name
from rackwatch.core.devices import owner_of
from rackwatch.core.kernel_patterns import pattern_table
from rackwatch.core.records import Event, Inventory, Item
from rackwatch.traces.readers import bug_report, labelled, smi_report
from rackwatch.traces.readers.base import DEFAULT_NODE, Hints, Warn
from rackwatch.traces.readers.bug_report import BugReport, Copies, Sighting
from rackwatch.traces.readers.log_clock import LogClock, Moment
from rackwatch.traces.readers.log_doubts import Doubts
from rackwatch.traces.readers.log_headings import Headings

_BANNERS = (bug_report.BANNER, smi_report.BANNER)
_JOURNAL_NOTE = re.compile(r"-- (?:No entries|Logs begin|Journal begins)")
_DRIVER_WORDS = re.compile(r"NVRM: |SXid \(|detected NVSwitch |^nvidia(?:[-_]peermem|: | \S+: )")
_WORD = re.compile(r"[A-Za-z]{3}")
_TABLE_ROW = re.compile(r"[,;\t|]|(?:\S+\s+)?(?:[-+0-9.,]+(?:\s*[%A-Za-z/]{0,4})?[\s,;|]+){2}")
_UNREAD_XID = re.compile(r"\bS?Xid \(")


def recognises(head: str) -> bool:
    if any(banner in head for banner in _BANNERS) or _JOURNAL_NOTE.match(head.lstrip()):
        return True
    lines = [line for line in map(LineParser().parse, head.splitlines()[:1000]) if line]
    if lines and _is_table_header(lines[0]):
        return False
    if any(map(_is_surely_the_kernels, lines)):
        return True
    return bool(lines) and 2 * sum(map(_is_log_line, lines)) >= len(lines)


def _is_surely_the_kernels(line: LogLine) -> bool:
    table = pattern_table()
    if not (message := kernel_message(line, table)):
        return False
    is_fault = any(not pattern.routine for pattern, _ in table.matches(message))
    return (
        is_fault or message.startswith("Linux version") or bool(_DRIVER_WORDS.search(line.message))
    )


def _has_time(line: LogLine) -> bool:
    return line.wall is not None or line.uptime_ms is not None


def _is_table_header(line: LogLine) -> bool:
    is_list = re.fullmatch(r'"?[\w.]+"?(?:[,;\t] ?"?[\w. \[\]%]+"?){2,}', line.message)
    return bool(is_list) and not _has_time(line)


def _is_log_line(line: LogLine) -> bool:
    """A table's rows start with a time too, but numbers follow it, not a sentence."""
    if line.uptime_ms is not None or line.host:
        return _has_time(line)
    message = line.message
    separators = sum(map(message.count, ",;\t"))
    is_prose = len(_WORD.findall(message)) > 2 * separators and not _TABLE_ROW.match(message)
    return _has_time(line) and is_prose and " " in message


class _Entry(NamedTuple):
    moment: Moment
    has_time: bool
    host: str
    has_unread_prefix: bool  # Which may hold a host's name.
    unread_heading: str  # The one above it, if that names no single host.
    log: str
    text: str
    message: str
    repeats: int


class _Log:
    """A first pass over the file. Its last line may be the one that gives the year or a host."""

    def __init__(self, spool: IO[bytes], hints: Hints) -> None:
        self.clock = LogClock(hints.timezone, labelled.interval_ms(hints, 0.001))
        self.report: BugReport | None = None
        self._spool, self._hints = spool, hints
        self._table = pattern_table(hints.kernel_patterns)
        self._hosts: set[str] = set()
        self._headings = Headings()
        self._last_uptime_ms = 0

    def scan(self, lines: Iterable[str]) -> None:
        parser, host, has_time = LineParser(), "", False
        for text in lines:
            if self.report is None and text.lstrip().startswith(_BANNERS):
                self.report = BugReport(self._hints.timezone)
            if self.report:
                self.report.feed(text)
            elif self._headings.feed(text):
                host = ""
                continue
            if not (line := parser.parse(text)):
                continue
            log = self.report.log if self.report else ""
            messages = self._messages(line)
            is_rest = text[:1].isspace() and bool(host)
            if not line.host and (_has_time(line) or (messages and not is_rest)):
                line.host = self._headings.host
            moment = self.clock.observe(line, log)
            # Only the indented rest of a message has the host and the time of the line before.
            if _has_time(line) or line.host or not text[:1].isspace():
                host, has_time = owner_name(line.host), _has_time(line)
            # A word before `name[1]:` in dmesg, or a bug report's `Date:`, only looks like a host.
            if line.host and (messages or not (line.program or self.report)):
                self._hosts.add(host)
            if "dmesg" in log and line.uptime_ms is not None:
                self._last_uptime_ms = line.uptime_ms
            for message in messages:
                unread = bool(message_start(line, self._table))
                place = moment, has_time, host, unread, "" if host else self._headings.unread, log
                pickle.dump((*place, text.strip(), message, line.count), self._spool)

    def _messages(self, line: LogLine) -> list[str]:
        # A bug report has much that is no log: /proc/version, lspci and nvidia-smi among it.
        if self.report and not _has_time(line) and not _DRIVER_WORDS.search(line.message):
            return []
        marker = BOOT_MARKER if line.after_boot_marker else None
        return [message for message in (marker, kernel_message(line, self._table)) if message]

    def node(self, entry: _Entry | None = None) -> str:
        if self.report and self.report.host:
            return self._hints.node or owner_name(self.report.host)
        if entry and entry.host and len(self._hosts) > 1:
            return entry.host
        is_anothers = (
            entry
            and not entry.host
            and (
                entry.has_unread_prefix
                or (entry.unread_heading and self._headings.has_named_a_host)
            )
        )
        unknown = len(self._hosts) != 1 or is_anothers
        return self._hints.node or (DEFAULT_NODE if unknown else next(iter(self._hosts)))

    def sightings(self, warn: Warn | None = None) -> Iterator[Sighting]:
        parsers: defaultdict[str, KernelMessages] = defaultdict(lambda: KernelMessages(self._table))
        time_of = self.clock.time_ms if self.report else self.clock.nearest_ms
        doubts, end = Doubts(), self._spool.seek(0, 2)
        self._spool.seek(0)
        while self._spool.tell() < end:
            entry = _Entry(*pickle.load(self._spool))
            time_ms, date = time_of(entry.moment), self.clock.date(entry.moment)
            node = self.node(entry)
            found = list(parsers[entry.log].feed(time_ms, node, entry.message, entry.repeats))
            if not found and _UNREAD_XID.search(entry.message):
                doubts.add("an Xid line is damaged or cut short", entry.message)
            if not self.report and any(isinstance(record, Event) for record in found):
                for doubt in self._doubts(entry, node):
                    doubts.add(doubt, entry.text)
            for record in found:
                yield Sighting(record, entry.log, date.date() if date else None)
        if warn:
            for warning in doubts.warnings():
                warn(warning)

    def _doubts(self, entry: _Entry, node: str) -> Iterator[str]:
        if heading := entry.unread_heading:
            yield f"the heading {heading!r} names no single host, so {node!r} was assumed"
        elif not entry.host and not self._hints.node and (self._hosts or entry.has_unread_prefix):
            yield f"no host could be read, so {node!r} was assumed; --node gives another"
        if not entry.has_time and self.clock.has_times:
            yield "no time could be read, so that of a line nearby was used"
        elif not entry.has_time:
            yield "no time could be read, so lines count from 1970; journalctl -o short-iso has one"
        elif entry.moment.is_uptime and self.clock.has_dates:
            yield "uptimes among dates were taken to end at the last date"
        elif entry.moment.is_uptime:
            yield "uptimes were counted from 1970; dmesg --time-format iso prints dates"
        elif step_s := -self.clock.step_ms(entry.moment) // 1000:
            yield f"the clock was set back by {step_s} s after a boot, which was moved with it"

    def report_items(self, report: BugReport, warn: Warn) -> Iterator[Item]:
        self.clock.written = report.written or self.clock.written
        copies, latest_ms = Copies(), 0
        for record in copies.dated(self.sightings(warn)):
            latest_ms = max(latest_ms, record.time_ms)
            yield record
        written_ms = wall_ms(report.written, self._hints.timezone) if report.written else latest_ms
        boot_ms = copies.boot_ms(self.sightings())
        if boot_ms is None:
            boot_ms = max(0, written_ms - self._last_uptime_ms)
        yield from copies.undated(self.sightings(), boot_ms)
        written_ms = max(written_ms, latest_ms, boot_ms + self._last_uptime_ms)
        if not (report.written or latest_ms):
            warn("the report has no date that can be read, so its times count from 1970")
        # Output that was pasted beside a log may be from any time, and a bug report's is its last.
        read_ms = written_ms if report.host else report.smi.started_ms or written_ms
        yield from report.smi.items(read_ms, self.node(), report.gpus)


def read(stream: BinaryIO, hints: Hints, warn: Warn) -> Iterator[Item]:
    with tempfile.TemporaryFile() as spool:
        log = _Log(spool, hints)
        log.scan(labelled.text_lines(stream))
        if log.report:
            items = log.report_items(log.report, warn)
        else:
            items = (sighting.record for sighting in log.sightings(warn))
        yield from _in_rack(items, hints.rack) if hints.rack else items
    if log.clock.assumed_year:
        warn(
            f"its dates have no year, so {ASSUMED_YEAR} was assumed;"
            " journalctl -o short-iso and dmesg --time-format iso print it"
        )


def _in_rack(items: Iterable[Item], rack: str) -> Iterator[Item]:
    placed_ms: dict[str, int] = {}
    for item in items:
        if isinstance(item, Event):
            node = owner_of(item.device)
            if node not in placed_ms or item.time_ms < placed_ms[node]:
                placed_ms[node] = item.time_ms
                yield Inventory(item.time_ms, node, rack=rack)
        yield replace(item, rack=rack) if isinstance(item, Inventory) else item
