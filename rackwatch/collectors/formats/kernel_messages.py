"""What the kernel's, NVIDIA's and Fabric Manager's log messages say about GPUs."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field

from rackwatch.collectors.formats.log_lines import LogLine
from rackwatch.core.devices import pci_address
from rackwatch.core.records import Event, Gpu, Inventory

BOOT_MARKER = "-- Boot --"  # Stands for the journal's marker, which is no message.
CALLS_FOR_RESET = (1, 2, 4, 6, 7)  # The recovery actions that only a reset or a reboot withdraws.
_SAME_FAULT_MS = 60_000
_MAX_TEXT = 1000

_START = re.compile(
    r"NVRM: |(?:nvidia-nvswitch[0-9]*: )?SXid \(|nvidia[-_]peermem|detected NVSwitch "
    r"|nvidia(?:: | \S+: )probe |^Linux version [0-9]"
)
_LINE_BREAK = re.compile(r"\s*(?:\\x0a|#012|\n)\s*")

_PCI = r"(?P<pci>(?:[0-9a-fA-F]{4,8}:)?[0-9a-fA-F]{2}:[0-9a-fA-F]{2}(?:\.[0-7])?)"
_XID = re.compile(rf"\b(?P<family>S?Xid) \((?:PCI:)?{_PCI}[^)]*\): *(?P<code>[0-9]{{1,6}})[, ]")
_SWITCH_ERROR = re.compile(
    rf"detected NVSwitch (?P<verdict>non-fatal|fatal) error (?P<code>[0-9]{{1,6}}) .*?bus id {_PCI}"
    r"(?:.* port (?P<link>[0-9]+))?"
)
_OFF_BUS = re.compile(rf"NVRM: GPU (?:at )?(?:PCI:)?{_PCI}:? (?:GPU )?has fallen off the bus")
_SUBJECT = re.compile(rf"NVRM: The NVIDIA GPU {_PCI}")
_SUBJECT_OFF_BUS = re.compile(r"fallen off the bus and is not responding")
_INIT_FAILED = re.compile(
    rf"NVRM: (?:GPU {_PCI}: )?(?:RmInitAdapter failed|Failed to copy vbios|request_irq\(\) failed)"
)
_PROBE_FAILED = re.compile(rf"nvidia(?:: probe of)? {_PCI}:? (?:probe with driver nvidia )?failed")
_FAILURE_SUMMARY = re.compile(
    rf"NVRM: (?:GPU {_PCI}: )?(?:rm_init_adapter.* failed|The NVIDIA probe routine failed)"
)
_PEERMEM_ERROR = re.compile(r"nvidia[-_]peermem.*\bERROR\b")
_IDENTITY = re.compile(rf"NVRM: GPU at (?:PCI:)?{_PCI}: (?P<uuid>GPU-[0-9a-fA-F-]{{36}})")
_SERIAL = re.compile(rf"NVRM: GPU (?:{_PCI}: GPU )?(?:Board )?serial number(?::| is) (\w+)", re.I)
_DRIVER = re.compile(r"NVRM: loading NVIDIA .*?Module.*? ([0-9]{3}\.[0-9.]+)")

_DETAILS = {
    "pid": re.compile(r"\bpid=([0-9]+)"),
    "process": re.compile(r", name=(?!'?<unknown>)([^,]+)"),
    "link": re.compile(r"\bLink +(-?[0-9]+)"),
    "recovery_action": re.compile(r"recovery action changed from .* to (0x[0-9a-fA-F]+)"),
    "caused_by": re.compile(r"caused by previous Xid ([0-9]+)"),
}
_WITHDRAWN = re.compile(r"recovery action changed from (0x[0-9a-fA-F]+) .*to 0x0+ \(")
_VERDICT = re.compile(r"[, ] *(Fatal|Non-?fatal)\b")
_INTERRUPT_INFO = re.compile(r"Link +-?[0-9]+ +\((0x[0-9a-fA-F]+)")


def gpu_message(line: LogLine) -> str | None:
    """The line's message without any unknown prefix, or None if it cannot be of interest."""
    start = _START.search(line.message)
    # A monitor's own log or sudo's may quote an Xid. That is no new fault.
    if not start or (line.program and start.start() and "fabricmanager" not in line.program):
        return None
    return _LINE_BREAK.sub(" ", line.message[start.start() :])[:_MAX_TEXT]


@dataclass
class _Node:
    """What earlier messages have said that a later one may depend on."""

    boot_marker_ms: int | None = None
    subject: str = ""  # The GPU of a message that runs over several lines.
    identity: Gpu = field(default_factory=Gpu)
    sxid_details: dict[tuple[str, str], dict[str, str]] = field(default_factory=dict)
    reported_ms: dict[tuple[str, str], int] = field(default_factory=dict)  # By device and code.


class KernelMessages:
    """A reader that turns kernel, driver and Fabric Manager messages into events and inventory.

    Feed it each node's messages in the order in which they were logged.
    """

    def __init__(self) -> None:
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
        elif fault := _xid(state, message) or _other_fault(state, message, time_ms):
            pci, code, details = fault
            state.reported_ms[pci, code] = state.reported_ms["", code] = time_ms
            device = f"{node}/{pci}" if pci else node
            yield Event(time_ms, device, code, message, details, count)
            withdrawn = code == "xid.154" and _WITHDRAWN.search(message)
            if withdrawn and int(withdrawn[1], 16) in CALLS_FOR_RESET:
                yield Event(time_ms, device, "gpu.reset", message)
        elif gpu := _identity(state, message):
            yield Inventory(time_ms, node, (gpu,))
        elif driver := _DRIVER.match(message):
            yield Inventory(time_ms, node, driver=driver[1])


_Fault = tuple[str, str, dict[str, str]]  # A PCI address if there is one, a code and details.


def _pci(match: re.Match[str]) -> str:
    return pci_address(match["pci"] or "") or ""


def _is_recent(then_ms: int | None, now_ms: int) -> bool:
    return then_ms is not None and abs(now_ms - then_ms) <= _SAME_FAULT_MS


def _xid(state: _Node, message: str) -> _Fault | None:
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


def _other_fault(state: _Node, message: str, time_ms: int) -> _Fault | None:
    def follows(pci: str, *codes: str) -> bool:
        return any(_is_recent(state.reported_ms.get((pci, code)), time_ms) for code in codes)

    if subject := _SUBJECT.match(message):
        state.subject = _pci(subject)
    one_line = _OFF_BUS.match(message)
    if one_line or _SUBJECT_OFF_BUS.search(message):
        pci = _pci(one_line) if one_line else state.subject
        return None if follows(pci, "xid.79") else (pci, "gpu.off_bus", {})
    if match := _INIT_FAILED.match(message) or _PROBE_FAILED.match(message):
        return _pci(match), "gpu.init_failed", {}
    if match := _FAILURE_SUMMARY.match(message):
        pci = _pci(match)
        return (
            None if follows(pci, "gpu.init_failed", "gpu.off_bus") else (pci, "gpu.init_failed", {})
        )
    return ("", "peermem.error", {}) if _PEERMEM_ERROR.match(message) else None


def _identity(state: _Node, message: str) -> Gpu | None:
    if match := _IDENTITY.match(message):
        state.identity = Gpu(pci=_pci(match), uuid=match["uuid"])
        return state.identity
    if (match := _SERIAL.match(message)) and match[2].strip("0") and match[2] != "N":
        pci = _pci(match) or state.identity.pci
        uuid = state.identity.uuid if pci == state.identity.pci else ""
        return Gpu(pci=pci, uuid=uuid, serial=match[2]) if pci else None
    return None
