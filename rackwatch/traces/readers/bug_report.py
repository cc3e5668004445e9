"""An nvidia-bug-report.log: several copies of one kernel log, among much else."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from datetime import date, datetime, tzinfo

from rackwatch.collectors.formats.log_lines import split_stamp
from rackwatch.core.devices import pci_address
from rackwatch.core.records import Event, Gpu, Inventory
from rackwatch.traces.readers.smi_report import SmiReport

BANNER = "Start of NVIDIA bug report log file"

_LOG_HEADING = re.compile(r"(?:\*\*\* )?(?:(journalctl|dmesg)\b|/var/log/[^\s:]+:?$)")
_PROC_HEADING = re.compile(r"\*\*\* /proc/driver/nvidia/(?:\./)?gpus/([0-9a-f:.]+)/information")
_PROC_FIELD = re.compile(r"(Model|GPU UUID):\s+([^?]+)")
# The report's own date is in the user's language. nvidia-smi's, further down, never is.
_DATE = re.compile(r"(?:Date|Timestamp) *: (.*)")
_UNAME = re.compile(r"uname: \S+ (\S+)")


class BugReport:
    """A parser of the sections of an nvidia-bug-report.log.

    Feed it every line, to learn the report's facts and which log a line belongs to.
    """

    def __init__(self, zone: tzinfo) -> None:
        self.host = ""
        self.written: datetime | None = None
        self.log = ""  # The journal's boots count as one log, since they do not overlap.
        self.smi = SmiReport(zone)
        self.gpus: dict[str, Gpu] = {}  # By PCI address, as /proc has them.
        self._sections = 0
        self._pci = ""

    def feed(self, line: str) -> None:
        self.smi.feed(line)
        text = line.strip()
        if text.startswith("_____"):
            self._sections += 1
            self.log, self._pci = f"section {self._sections}", ""
        elif heading := _LOG_HEADING.match(text):
            self.log = "journal" if heading[1] == "journalctl" else f"{self._sections} {text}"
        elif heading := _PROC_HEADING.match(text):
            self._pci = pci_address(heading[1]) or ""
        elif self._pci and (field := _PROC_FIELD.fullmatch(text)):
            gpu = self.gpus.get(self._pci, Gpu(pci=self._pci))
            named = (
                replace(gpu, model=field[2]) if field[1] == "Model" else replace(gpu, uuid=field[2])
            )
            self.gpus[self._pci] = named
        elif not self.host and (uname := _UNAME.match(text)):
            self.host = uname[1]
        elif not self.written and (dated := _DATE.match(text)):
            stamp = split_stamp(dated[1])
            self.written = stamp[0] if stamp and stamp[1] else None


@dataclass(frozen=True, slots=True)
class Sighting:
    """A record in one of the report's logs. With no day, its time is only an uptime."""

    record: Event | Inventory
    log: str
    day: date | None


_Key = tuple[object, ...]


def _key(record: Event | Inventory) -> _Key:
    if isinstance(record, Inventory):
        return record.gpus, record.driver
    return record.device, record.code, record.text


class Copies:
    """A tally of the records that a bug report's several logs repeat.

    It counts a record as often as the fullest log has it, however many logs have it.

    The copies' times differ, so they are matched by their text and, where both have one, day.
    """

    def __init__(self) -> None:
        self._in_log: Counter[_Key] = Counter()
        self._most: Counter[_Key] = Counter()
        self._dated: Counter[_Key] = Counter()
        self._last_dated_ms: dict[_Key, int] = {}

    def dated(self, sightings: Iterable[Sighting]) -> Iterator[Event | Inventory]:
        """The records that have a date. Call this first."""
        for each in sightings:
            if each.day:
                key, time_ms = _key(each.record), each.record.time_ms
                self._last_dated_ms[key] = max(time_ms, self._last_dated_ms.get(key, 0))
                if count := self._unseen(each, 0):
                    self._dated[key] += count
                    yield _counted(each.record, count)

    def boot_ms(self, sightings: Iterable[Sighting]) -> int | None:
        """When the machine booted, going by the last record that is in both kinds of log."""
        boot_ms = None
        for each in sightings:
            if not each.day and (twin_ms := self._last_dated_ms.get(_key(each.record))):
                boot_ms = twin_ms - each.record.time_ms
        return boot_ms

    def undated(self, sightings: Iterable[Sighting], boot_ms: int) -> Iterator[Event | Inventory]:
        for each in sightings:
            if not each.day and (count := self._unseen(each, self._dated[_key(each.record)])):
                time_ms = max(0, boot_ms + each.record.time_ms)
                yield _counted(replace(each.record, time_ms=time_ms), count)

    def _unseen(self, sighting: Sighting, least: int) -> int:
        record = sighting.record
        key = _key(record), sighting.day
        self._in_log[key, sighting.log] += record.count if isinstance(record, Event) else 1
        unseen = max(0, self._in_log[key, sighting.log] - max(least, self._most[key]))
        self._most[key] = max(self._most[key], self._in_log[key, sighting.log])
        return unseen


def _counted(record: Event | Inventory, count: int) -> Event | Inventory:
    return replace(record, count=count) if isinstance(record, Event) else record
