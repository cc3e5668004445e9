"""What the kernel's, NVIDIA's and Fabric Manager's log messages say about a node and its GPUs."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field

from rackwatch.collectors.formats.log_lines import LogLine
from rackwatch.core.coverage import UNEXPLAINED
from rackwatch.core.devices import pci_address
from rackwatch.core.kernel_patterns import PatternTable, pattern_table
from rackwatch.core.records import Event, Gpu, Inventory
from rackwatch.core.settings.kernel_patterns import ADDRESS, KernelPattern

BOOT_MARKER = "-- Boot --"  # Stands for the journal's marker, which is no message.
CALLS_FOR_RESET = (1, 2, 4, 6, 7)  # The recovery actions that only a reset or a reboot withdraws.
_SAME_FAULT_MS = 60_000
_MAX_TEXT = 1000
_MAX_PART = 40
_ANYWHERE = "*"
_DRIVERS = ("NVRM", "SXid", "nvidia")
_UNEXPLAINED_MS = 3_600_000
_MAX_UNEXPLAINED = 10  # Sorts of line from one node in that time.

_NUMBER = re.compile(r"\b[0-9a-f]+\b|0x[0-9a-f]+|[0-9]+", re.IGNORECASE)
_NOT_A_NAME = re.compile(r"[^\w.:-]")
_LINE_BREAK = re.compile(r"\s*(?:\\x0a|#012|\n)\s*")

_PCI = rf"(?P<pci>{ADDRESS})"
_XID = re.compile(rf"\b(?P<family>S?Xid) \((?:PCI:)?{_PCI}[^)]*\): *(?P<code>[0-9]{{1,6}})[, ]")
_SWITCH_ERROR = re.compile(
    rf"detected NVSwitch (?P<verdict>non-fatal|fatal) error (?P<code>[0-9]{{1,6}}) .*?bus id {_PCI}"
    r"(?:.* port (?P<link>[0-9]+))?"
)
_SUBJECT = re.compile(rf"NVRM: (?:The NVIDIA v?)?GPU {_PCI}")
_IDENTITY = re.compile(rf"NVRM: GPU at (?:PCI:)?{_PCI}: (?P<uuid>GPU-[0-9a-fA-F-]{{36}})")
_SERIAL = re.compile(rf"NVRM: GPU (?:{_PCI}: GPU )?(?:Board )?serial number(?::| is) (\w+)", re.I)
_DRIVER = re.compile(r"NVRM: loading NVIDIA .*?Module.*? ([0-9]{3}\.[0-9.]+)")

_DETAILS = {
    "pid": re.compile(r"\bpid=([0-9]+)"),
    "process": re.compile(r", name=(?!'?<unknown>)([^,]+)"),
    "link": re.compile(r"\bLink +(-?[0-9]+)"),
    "recovery_action": re.compile(r"recovery action changed from .* to (0x[0-9a-fA-F]+)"),
    "caused_by": re.compile(r"caused by previous Xid ([0-9]+)"),
    "unit": re.compile(r"\((GPC [0-9]+, TPC [0-9]+)"),
    "needs_reset": re.compile(r"\b((?:D-)?RST): Yes"),
    "cross_contained": re.compile(r"atal +XC(1) "),
}
_WITHDRAWN = re.compile(r"recovery action changed from (0x[0-9a-fA-F]+) .*to 0x0+ \(")
_VERDICT = re.compile(r"[, ] *(Fatal|Non-?fatal)\b")
_INTERRUPT_INFO = re.compile(r"Link +-?[0-9]+ +\((0x[0-9a-fA-F]+)")


def message_start(line: LogLine, table: PatternTable) -> int | None:
    """Where its message starts after any unknown prefix, or None if it cannot be of interest."""
    if line.message.startswith("Linux version "):
        return 0
    # A monitor's own log or sudo's may quote an Xid. That is no new fault.
    if line.program and "fabricmanager" not in line.program:
        is_drivers = line.message.startswith(_DRIVERS) and table.start(line.message) == 0
        # In dmesg, which names no host, the kernel itself writes `name[7]: segfault at`.
        is_sites = not line.host and table.is_sites_own(line.message)
        return 0 if is_drivers or is_sites else None
    return table.start(line.message)


def kernel_message(line: LogLine, table: PatternTable) -> str | None:
    start = message_start(line, table)
    return None if start is None else _LINE_BREAK.sub(" ", line.message[start:])[:_MAX_TEXT]


@dataclass
class _Node:
    """What earlier messages have said that a later one may depend on."""

    boot_marker_ms: int | None = None
    subject: str = ""  # The GPU of a message that runs over several lines.
    identity: Gpu = field(default_factory=Gpu)
    sxid_details: dict[tuple[str, str], dict[str, str]] = field(default_factory=dict)
    # When each code or routine pattern was last seen, by PCI address. `_ANYWHERE` has the latest.
    seen_ms: dict[tuple[str, str], int] = field(default_factory=dict)
    # Likewise for the whole boot, by PCI function: a virtual one may share its parent's device.
    seen_in_boot: set[tuple[str, str]] = field(default_factory=set)
    unexplained_ms: dict[str, int] = field(default_factory=dict)  # By a line without its numbers.

    def note(self, address: str, code: str, time_ms: int) -> None:
        self.seen_ms[_device(address), code] = self.seen_ms[_ANYWHERE, code] = time_ms
        self.seen_in_boot |= {(address, code), (_ANYWHERE, code)}

    def allows(self, pattern: KernelPattern, address: str, time_ms: int) -> bool:
        """Whether the lines that the pattern must follow have come."""
        anywhere = pattern.anywhere or not address
        device, function = (_ANYWHERE, _ANYWHERE) if anywhere else (_device(address), address)
        earlier_ms = (self.seen_ms.get((device, code)) for code in pattern.after)
        if pattern.after and not any(_is_recent(ms, time_ms) for ms in earlier_ms):
            return False
        in_boot = ((function, code) in self.seen_in_boot for code in pattern.since_boot)
        return not pattern.since_boot or any(in_boot)

    def is_news(self, message: str, time_ms: int) -> bool:
        """Whether an unexplained line is the first of its sort for an hour, and not in a flood."""
        told = self.unexplained_ms.items()
        recent = {sort: ms for sort, ms in told if abs(time_ms - ms) < _UNEXPLAINED_MS}
        sort = _NUMBER.sub("", message)
        if sort in recent or len(recent) >= _MAX_UNEXPLAINED:
            return False
        self.unexplained_ms = recent | {sort: time_ms}
        return True


class KernelMessages:
    """A reader that turns kernel, driver and Fabric Manager messages into events and inventory.

    Feed it each node's messages in the order in which they were logged.
    """

    def __init__(self, table: PatternTable | None = None) -> None:
        self._table = table or pattern_table()
        self._nodes: dict[str, _Node] = {}

    def feed(
        self, time_ms: int, node: str, message: str, count: int = 1
    ) -> Iterator[Event | Inventory]:
        state = self._nodes.setdefault(node, _Node())
        if message == BOOT_MARKER or message.startswith("Linux version"):
            marker_ms = time_ms if message == BOOT_MARKER else None
            self._nodes[node] = _Node(boot_marker_ms=marker_ms)
            if marker_ms is not None or not _is_recent(state.boot_marker_ms, time_ms):
                yield Event(time_ms, node, "node.boot", message)
        elif xid := _xid(state, message):
            pci, code, details = xid
            state.note(pci, code, time_ms)
            device = f"{node}/{pci}"
            yield Event(time_ms, device, code, message, details, count)
            withdrawn = code == "xid.154" and _WITHDRAWN.search(message)
            if withdrawn and int(withdrawn[1], 16) in CALLS_FOR_RESET:
                yield Event(time_ms, device, "gpu.reset", message)
        elif gpu := _identity(state, message):
            yield Inventory(time_ms, node, (gpu,))
        elif driver := _DRIVER.match(message):
            yield Inventory(time_ms, node, driver=driver[1])
        elif found := self._first_pattern(state, message, time_ms):
            pattern, address, details = found
            state.note(address, pattern.name, time_ms)
            if address and "part" in details:  # Several pods may each have a port of one name.
                details["address"] = address
            part = _part(details) or _device(address)
            if not pattern.routine:
                device = f"{node}/{part}" if part else node
                yield Event(time_ms, device, pattern.name, message, details, count)
        elif self._table.looks_like_a_fault(message) and state.is_news(message, time_ms):
            yield Event(time_ms, node, UNEXPLAINED, message, count=count)

    def _first_pattern(
        self, state: _Node, message: str, time_ms: int
    ) -> tuple[KernelPattern, str, dict[str, str]] | None:
        """The pattern that explains the message, the PCI address that it is about, and details."""
        if subject := _SUBJECT.match(message):
            state.subject = _pci(subject)
        for pattern, match in self._table.matches(message):
            details = {name: text for name, text in match.groupdict().items() if text}
            address = details.pop("pci", "").lower() or (state.subject if pattern.continues else "")
            if state.allows(pattern, address, time_ms):
                return pattern, address, details
        return None


def _part(details: dict[str, str]) -> str:
    """Takes out the part's name. An adapter's port is named as its counters are: `mlx5_0:1`."""
    name = details.pop("part", "")
    if name and "port" in details:
        name = f"{name}:{details['port']}"
    return _NOT_A_NAME.sub("_", name[:_MAX_PART])


def _device(address: str) -> str:
    return pci_address(address) or ""


def _pci(match: re.Match[str]) -> str:
    return _device(match["pci"] or "")


def _is_recent(then_ms: int | None, now_ms: int) -> bool:
    return then_ms is not None and abs(now_ms - then_ms) <= _SAME_FAULT_MS


def _xid(state: _Node, message: str) -> tuple[str, str, dict[str, str]] | None:
    """The PCI address, the code and the details."""
    if match := _SWITCH_ERROR.match(message):
        details = {"fatal": str(match["verdict"] == "fatal").lower(), "link": match["link"]}
        return _pci(match), f"sxid.{int(match['code'])}", {k: v for k, v in details.items() if v}
    # The code must be followed by something: a line cut short may have lost some of its digits.
    if not (match := _XID.search(message)):
        return None
    pci, number = _pci(match), int(match["code"])
    code = f"{match['family'].lower()}.{number}"
    details = {name: m[1] for name, shape in _DETAILS.items() if (m := shape.search(message))}
    if "link" in details:
        details["link"] = str(int(details["link"]))
    if "recovery_action" in details:
        details["recovery_action"] = str(int(details["recovery_action"], 16))
    is_switch = match["family"] == "SXid"
    if (is_switch or 144 <= number <= 150) and (verdict := _VERDICT.search(message)):
        details["fatal"] = str(verdict[1] == "Fatal").lower()
        if info := _INTERRUPT_INFO.search(message):
            details["subcode"] = str(int(info[1], 16) >> 20 & 0x3F)
    if is_switch and "fatal" in details:
        state.sxid_details[pci, code] = details
    elif is_switch:  # Its Severity and Data lines.
        details = state.sxid_details.get((pci, code), {}) | details
    return pci, code, details


def _identity(state: _Node, message: str) -> Gpu | None:
    if match := _IDENTITY.match(message):
        state.identity = Gpu(pci=_pci(match), uuid=match["uuid"])
        return state.identity
    if (match := _SERIAL.match(message)) and match[2].strip("0") and match[2] != "N":
        pci = _pci(match) or state.identity.pci
        uuid = state.identity.uuid if pci == state.identity.pci else ""
        return Gpu(pci=pci, uuid=uuid, serial=match[2]) if pci else None
    return None
