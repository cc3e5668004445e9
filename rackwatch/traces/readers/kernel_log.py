"""Kernel logs in every usual form, Fabric Manager's log, and nvidia-bug-report.log."""

import pickle
import re
import tempfile
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import IO, BinaryIO, NamedTuple

from rackwatch.collectors.formats.kernel_messages import BOOT_MARKER, KernelMessages, gpu_message
from rackwatch.collectors.formats.log_lines import ASSUMED_YEAR, LineParser, LogLine, wall_ms
from rackwatch.collectors.formats.series import owner_name
from rackwatch.core.devices import owner_of
from rackwatch.core.records import Event, Inventory, Item
from rackwatch.traces.readers import bug_report, labelled, smi_report
from rackwatch.traces.readers.base import DEFAULT_NODE, Hints, Warn
from rackwatch.traces.readers.bug_report import BugReport, Copies, Sighting
from rackwatch.traces.readers.log_clock import LogClock, Moment

_BANNERS = (bug_report.BANNER, smi_report.BANNER)
_JOURNAL_NOTE = re.compile(r"-- (?:No entries|Logs begin|Journal begins)")
_KERNEL_WORDS = re.compile(r"NVRM: |SXid \(|detected NVSwitch |^nvidia|^Linux version ")
_WORD = re.compile(r"[A-Za-z]{3}")
_TABLE_ROW = re.compile(r"[,;\t|]|(?:\S+\s+)?(?:[-+0-9.,]+(?:\s*[%A-Za-z/]{0,4})?[\s,;|]+){2}")
_UNREAD_XID = re.compile(r"\bS?Xid \(")


def recognises(head: str) -> bool:
    if any(banner in head for banner in _BANNERS) or _JOURNAL_NOTE.match(head.lstrip()):
        return True
    lines = [line for line in map(LineParser().parse, head.splitlines()[:1000]) if line]
    if lines and _is_table_header(lines[0]):
        return False
    if any(_KERNEL_WORDS.search(line.message) and gpu_message(line) for line in lines):
        return True
    return bool(lines) and 2 * sum(map(_is_log_line, lines)) >= len(lines)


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
    host: str
    log: str
    message: str
    repeats: int


class _Log:
    """A first pass over the file. Its last line may be the one that gives the year or a host."""

    def __init__(self, spool: IO[bytes], hints: Hints) -> None:
        self.clock = LogClock(hints.timezone, labelled.interval_ms(hints, 0.001))
        self.report: BugReport | None = None
        self._spool, self._hints = spool, hints
        self._hosts: set[str] = set()
        self._last_uptime_ms = 0

    def scan(self, lines: Iterable[str]) -> None:
        parser, host = LineParser(), ""
        for text in lines:
            if self.report is None and text.lstrip().startswith(_BANNERS):
                self.report = BugReport()
            if self.report:
                self.report.feed(text)
            if not (line := parser.parse(text)):
                continue
            log = self.report.log if self.report else ""
            moment = self.clock.observe(line, log)
            messages = self._messages(line)
            # In dmesg, a word before `name[1]:` only looks like a host.
            if line.host and (messages or not line.program):
                self._hosts.add(host := owner_name(line.host))
            if "dmesg" in log and line.uptime_ms is not None:
                self._last_uptime_ms = line.uptime_ms
            for message in messages:
                pickle.dump((moment, host, log, message, line.count), self._spool)

    def _messages(self, line: LogLine) -> list[str]:
        # A bug report has the kernel's banner in /proc/version too, where it is no boot.
        if self.report and not _has_time(line) and line.message.startswith("Linux version"):
            return []
        marker = BOOT_MARKER if line.after_boot_marker else None
        return [message for message in (marker, gpu_message(line)) if message]

    def node(self, host: str = "") -> str:
        named = {owner_name(self.report.host)} if self.report and self.report.host else self._hosts
        if len(named) > 1:
            return host or self._hints.node or DEFAULT_NODE
        return self._hints.node or next(iter(named), DEFAULT_NODE)

    def sightings(self, warn: Warn | None = None) -> Iterator[Sighting]:
        parsers: dict[str, KernelMessages] = {}
        end = self._spool.seek(0, 2)
        self._spool.seek(0)
        while self._spool.tell() < end:
            entry = _Entry(*pickle.load(self._spool))
            time_ms, date = self.clock.time_ms(entry.moment), self.clock.date(entry.moment)
            parser = parsers.setdefault(entry.log, KernelMessages())
            found = list(parser.feed(time_ms, self.node(entry.host), entry.message, entry.repeats))
            if warn and not found and _UNREAD_XID.search(entry.message):
                warn(f"an Xid line is damaged or cut short: {entry.message[:80]!r}")
                warn = None  # Once is enough.
            for record in found:
                yield Sighting(record, entry.log, date.date() if date else None)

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
        if report.smi.reading_count > 1 and not report.host:
            warn("only the first nvidia-smi -q reading was read; log with --query-gpu instead")
        yield from report.smi.items(written_ms, self.node(), report.gpus)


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
