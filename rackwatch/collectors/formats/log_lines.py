"""Takes off what dmesg, journalctl, syslog, /dev/kmsg and Fabric Manager put before a message."""

import contextlib
import json
import re
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta, timezone, tzinfo

from rackwatch.collectors.formats.months import MONTH, month_number
from rackwatch.core.times import EPOCH, to_ms

ASSUMED_YEAR = 2000  # For dates that have none. A leap year, so that 29 February is one.

_MAX_LINE = 4096  # The kernel prints no more than a quarter of this.

_WEEKDAY = r"(?:(?:[^\s\d\[\]:,.]{1,5}|T[2-7])[.,]? +)?"
_DAY = r"(?P<day>[0-9]{1,2})"
_YEAR = r"(?P<year>(?:19|2[01])[0-9]{2})"
_CLOCK = r"(?P<clock>[0-9]{1,2}:[0-9]{2}:[0-9]{2})(?:[.,](?P<fraction>[0-9]+))?"
_CLOCK_12 = rf"{_CLOCK}(?: (?P<half>[AP]M))?"
_OFFSET = r"Z|UTC|GMT|[-+][0-9]{2}(?::?[0-9]{2})?"
_ZONE = rf"(?P<zone>{_OFFSET}|[A-Z]{{1,3}}[DSE]T)"  # A name is ambiguous, and is passed over.
_STAMPS = tuple(
    re.compile(rf"\[?{shape}\]?(?::?\s+|$)")
    for shape in (
        rf"{_WEEKDAY}{_YEAR}[-/](?P<month>[0-9]{{2}})[-/]{_DAY}[T ]{_CLOCK}(?: ?{_ZONE})?",
        rf"{_WEEKDAY}{MONTH} +{_DAY} {_CLOCK_12}(?: {_ZONE})?(?: {_YEAR})?",  # syslog, dmesg -T.
        rf"{MONTH} +{_DAY} {_YEAR} {_CLOCK}",  # Fabric Manager.
        rf"{_WEEKDAY}{_DAY} {MONTH} {_YEAR},? {_CLOCK_12}(?: {_ZONE})?",  # date(1).
    )
)
_EPOCH_STAMP = re.compile(r"\[?(1[0-9]{9}(?:\.[0-9]+)?)\]?(?:\s+|$)")
_UPTIME = re.compile(r"\[ *([0-9]{1,9}[.,][0-9]+)(?: *< *[0-9.]+>)?\](?:\[ *[TC][0-9]+\])? *")
_KMSG = re.compile(r"[0-9]+,[0-9]+,([0-9]{1,15}),[-c+](?:,[^;]*)?;")
_HUMAN_MINUTE = re.compile(rf"\[{MONTH} ?{_DAY} (?P<clock>[0-9]{{2}}:[0-9]{{2}})\] *")
_HUMAN_STEP = re.compile(r"\[ *\+([0-9]{1,9}[.,][0-9]+)\] *")

_COLOUR = re.compile(r"\x1b\[[0-9;]*[A-Za-z]|\x00")
_GREP = re.compile(
    r"(?:(?=[^\s:]*(?:/|\.log|messages|syslog))[^\s:]++:)?(?:[0-9]+:(?=[\[A-Z]|20))?"
)
_IP_ADDRESS = (
    r"[0-9]{1,3}(?:\.[0-9]{1,3}){3}|[0-9a-f:]*::[0-9a-f:]*[0-9a-f]|(?:[0-9a-f]+:){7}[0-9a-f]+"
)
_NAME = rf"(?!kern *:|kernel:|NVRM)({_IP_ADDRESS}|[A-Za-z][\w.-]*)"
_PARALLEL_SHELL = re.compile(rf"{_NAME}: +")
# What can still be read of a line that has no date, or none that we know.
_UNDATED_HOST = re.compile(rf"^(?!nvidia: ){_NAME}: +(?=NVRM)|(?<!\S){_NAME}:? kernel: ")
_PRIORITY = re.compile(r"<[0-9]{1,3}>(1 )?|[a-z0-9]+ *: *[a-z]+ *: ")
_RFC_5424 = re.compile(r'(\S+) (\S+) \S+ \S+ (?:-|(?:\[(?:[^\]"]|"(?:[^"\\]|\\.)*")*\])+) ?\ufeff?')
# Before `kernel:` any word is a host, however odd: its Xids must not fall to the line before's.
_HOST = r"(?P<host>(?:[^\s\[]\S*(?= kernel:)|\w[\w.:-]*)(?<!:)) (?:[a-z0-9]+\.[a-z]+ )?"
# After a bare time, only `kernel:` or `program[pid]:` shows that a word is a host's name.
_SURE_SENDER = re.compile(rf"(?:{_HOST})?(?P<tag>kernel|unknown|[^\s\[:]+(?=\[))(?:\[[0-9]+\])?: *")
_SYSLOG_SENDER = re.compile(rf"{_HOST}(?:(?!NVRM|nvidia-nvswitch)(?P<tag>[^\s\[:]+): *)?")
_FABRIC_MANAGER = re.compile(r"\[[A-Z]+\] \[tid [0-9]+\] *")
_REPEATED = re.compile(r"message repeated ([0-9]{1,9}) times: \[ ?(.*?) ?\]$")
_LAST_REPEATED = re.compile(r"(?:--- )?last message repeated ([0-9]{1,9}) times?")
_BOOT_MARKER = re.compile(r"-- (?:Reboot|Boot [0-9a-f]{32}) --")


@dataclass(slots=True)
class LogLine:
    """One line of a log, split into its message and what was put before that.

    Whatever the line does not say is empty.
    """

    message: str
    host: str = ""
    program: str = ""  # Empty for the kernel.
    wall: datetime | None = None  # Naive if the line gives no offset.
    has_year: bool = True
    uptime_ms: int | None = None
    count: int = 1
    after_boot_marker: bool = False  # The journal says that a boot starts with this line.


def _wall(match: re.Match[str]) -> datetime | None:
    part = match.groupdict("")
    month = month_number(part["month"])
    hour, minute, second, *_ = map(int, f"{part['clock']}:0".split(":"))
    if half := part.get("half"):
        hour = hour % 12 + 12 * (half == "PM")
    micros = int(part.get("fraction", "").ljust(6, "0")[:6])
    try:
        year, zone = int(part.get("year") or ASSUMED_YEAR), _offset(part.get("zone", ""))
        return datetime(year, month, int(part["day"]), hour, minute, second, micros, zone)
    except ValueError:
        return None


def _offset(text: str) -> tzinfo | None:
    if not text.startswith(("+", "-")):
        return UTC if text in ("Z", "UTC", "GMT") else None
    digits = text[1:].replace(":", "")
    offset = timedelta(hours=int(digits[:2]), minutes=int(digits[2:] or 0))
    return timezone(-offset if text[0] == "-" else offset)


def split_stamp(text: str) -> tuple[datetime, bool, str] | None:
    """The date at the start of the text, whether it has a year, and what follows it."""
    for shape in _STAMPS:
        if (match := shape.match(text)) and (wall := _wall(match)):
            return wall, bool(match["year"]), text[match.end() :]
    if match := _EPOCH_STAMP.match(text):
        return EPOCH + timedelta(seconds=float(match[1])), True, text[match.end() :]
    return None


def wall_ms(wall: datetime, zone: tzinfo) -> int:
    return max(0, to_ms(wall if wall.tzinfo else wall.replace(tzinfo=zone)))


def leading_time(text: str, zone: tzinfo) -> tuple[int, str] | None:
    """The time that `date` or `ts` has put at the start of a line, and the rest of the line."""
    stamp = split_stamp(text.strip())
    return (wall_ms(stamp[0], zone), stamp[2]) if stamp else None


def _seconds(text: str) -> float:
    return float(text.replace(",", "."))


class LineParser:
    """A parser of lines from dmesg, journalctl, syslog, /dev/kmsg or Fabric Manager.

    Use one for each log, since some lines mean nothing without those before them.
    """

    def __init__(self) -> None:
        self._human_clock: datetime | None = None
        self._last: dict[str, LogLine] = {}
        self._boot_ids: dict[str, str] = {}
        self._after_boot_marker = False

    def parse(self, text: str) -> LogLine | None:
        """None for a line that carries no message."""
        text = _COLOUR.sub("", text).strip()
        if _BOOT_MARKER.fullmatch(text):
            self._after_boot_marker = True
            return None
        if not text:
            return None
        line = (text.startswith("{") and self._journal_entry(text)) or self._text_line(
            text[:_MAX_LINE]
        )
        if repeat := _LAST_REPEATED.match(line.message):
            last = self._last.get(line.host, line)
            line.message, line.program, line.count = last.message, last.program, int(repeat[1]) or 1
        line.after_boot_marker, self._after_boot_marker = self._after_boot_marker, False
        self._last[line.host] = line
        return line

    def _journal_entry(self, text: str) -> LogLine | None:
        with contextlib.suppress(ValueError, TypeError, KeyError, OverflowError, RecursionError):
            entry = json.loads(text)
            message = entry["MESSAGE"] or ""
            if isinstance(message, list):  # The journal's form for text that is not printable.
                message = bytes(message).decode(errors="replace")
            line = LogLine(str(message), str(entry.get("_HOSTNAME", "")))
            if entry.get("_TRANSPORT") != "kernel":
                line.program = str(entry.get("SYSLOG_IDENTIFIER", "")).removeprefix("kernel")
            if micros := entry.get("__REALTIME_TIMESTAMP"):
                line.wall = EPOCH + timedelta(microseconds=int(micros) % 2**52)
            boot_id = str(entry.get("_BOOT_ID", ""))
            self._after_boot_marker = self._boot_ids.get(line.host, boot_id) != boot_id
            self._boot_ids[line.host] = boot_id
            return line
        return None  # It is read as text, so an Xid in a damaged entry still counts.

    def _text_line(self, text: str) -> LogLine:
        line = LogLine(text)
        if self._take_prefix(line, text):
            return line
        # grep puts a file's name in front, and pdsh, clush and talosctl a host's.
        for shape in (_GREP, _PARALLEL_SHELL):
            if (match := shape.match(text)) and self._take_prefix(line, text[match.end() :]):
                line.host = line.host or (match[1] if match.lastindex else "")
                return line
        if match := _UNDATED_HOST.search(text):
            line.host, line.message = match[1] or match[2], text[match.end() :]
        return line

    def _take_prefix(self, line: LogLine, text: str) -> bool:
        """Fills in the line, if the text starts with a time of any kind."""
        priority = _PRIORITY.match(text)
        rest = self._take_time(line, text[priority.end() :] if priority else text)
        if rest is None:
            return False
        if priority and priority[1] and (header := _RFC_5424.match(rest)):
            line.host, line.program = header[1].strip("-"), header[2].strip("-")
            rest = rest[header.end() :]
        elif sender := _SURE_SENDER.match(rest) or (
            not line.has_year and not text.endswith(f"] {rest}") and _SYSLOG_SENDER.match(rest)
        ):
            line.host, line.program = sender["host"] or "", sender["tag"] or ""
            rest = rest[sender.end() :]
        line.program = line.program.removeprefix("kernel")
        if repeat := _REPEATED.match(rest):
            line.count, rest = int(repeat[1]) or 1, repeat[2]
        if thread := _FABRIC_MANAGER.match(rest):
            rest = rest[thread.end() :]
        if uptime := _UPTIME.match(rest):
            line.uptime_ms, rest = int(_seconds(uptime[1]) * 1000), rest[uptime.end() :]
        line.message = rest.strip()
        return True

    def _take_time(self, line: LogLine, text: str) -> str | None:
        if match := _UPTIME.match(text):
            line.uptime_ms = int(_seconds(match[1]) * 1000)
        elif match := _KMSG.match(text):
            line.uptime_ms = int(match[1]) // 1000
        elif stamp := split_stamp(text):
            line.wall, line.has_year, rest = stamp
            return rest
        elif match := _HUMAN_MINUTE.match(text):
            line.wall = self._human_clock = _wall(match)
            line.has_year = False
        elif match := _HUMAN_STEP.match(text):
            if self._human_clock:
                self._human_clock += timedelta(seconds=min(_seconds(match[1]), 60))
            line.wall, line.has_year = self._human_clock, False
        return text[match.end() :] if match else None
