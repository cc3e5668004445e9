"""What each Xid and SXid means, after NVIDIA's Xid catalogue and Fabric Manager guide."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from rackwatch.core.findings import Severity
from rackwatch.core.records import Event
from rackwatch.core.repairs import Rung


@dataclass(frozen=True, slots=True)
class Diagnosis:
    """What an event such as an Xid means: its kind of incident, its severity, and what to do."""

    kind: str
    severity: Severity
    meaning: str
    advice: str
    consequence: bool = False  # It follows another fault, which is the one to act on.
    lasts_s: float | None = None  # Replaces the rule's `clear_s`.
    variant: str = ""  # Keeps its finding apart from those of milder lines with the same code.
    escalation: "Escalation | None" = None
    rung: Rung | None = None  # The least repair that it calls for, if not its kind's.


@dataclass(frozen=True, slots=True)
class Escalation:
    """What an event also means once its device has had it several times."""

    becomes: Diagnosis
    times: int
    within_s: float
    burst_s: float  # Events as close as this count once.
    spot: str = ""  # Where in the device. Only bursts that were at this spot alone count.
    witness: str = ""  # Bursts with one witness, such as a process, count once.
    across_jobs: bool = False  # Where the device's jobs are known, they are the witness.
    per_boot: bool = False  # Only what came after the node had settled from its last boot counts.
    quiet_until_then: bool = False  # Short of `times`, the event raises nothing.


_APPLICATION = "gpu.application_error"
_HARDWARE = "gpu.hardware_error"
_LINK = "link.errors"
_LOST = "gpu.lost"
_MEMORY = "gpu.memory_failing"

_DAY_S = 86_400

_CHECK_LINKS = "Check the NVLinks and Fabric Manager, and reset the GPUs if jobs hang"
_CHECK_POWER = "Check the power cables"
_DIAGNOSE = "Run diagnostics on the GPU"
_IGNORE = "Do nothing unless it recurs"
_REBOOT = "Reboot the node"
_RESET = "Reset the GPU"
_RESET_LATER = "Reset the GPU when it is next idle"
_RESET_BUS = "Reset the GPU's PCIe bus"
_RESET_LINKS = "Reset the GPU and check its links"
_RESET_SWITCHES = "Reset the GPUs and NVSwitches"
_RESET_WHEN_DRAINED = "Let jobs finish, then reset the GPU"
_RESTART = "Restart the application"
_RESTART_MACHINE = "Restart the virtual machine"
_RETURN = "Reset the GPU and contact the vendor"

# The ladder starts where the advice would have a person start. Its reset is of GPUs alone.
_RUNGS: dict[str, Rung] = {
    **dict.fromkeys((_RESET, _RESET_LATER, _RESET_LINKS, _RESET_WHEN_DRAINED), "reset"),
    **dict.fromkeys((_REBOOT, _RESET_BUS, _RESET_SWITCHES, _RESTART_MACHINE), "reboot"),
    **dict.fromkeys((_CHECK_POWER, _RETURN), "person"),
}


def _span(first: int, last: int) -> tuple[int, ...]:
    return tuple(range(first, last + 1))


_ROWS: tuple[tuple[tuple[int, ...], str, Severity, str, str], ...] = (
    ((8,), _APPLICATION, "info", "a stalled channel", _RESTART),
    ((11, 25, 32, 80), _APPLICATION, "info", "a bad command stream", _RESTART),
    ((13,), _APPLICATION, "info", "a graphics engine exception", _RESTART),
    ((31,), _APPLICATION, "info", "a memory page fault", _RESTART),
    ((37, 38), _HARDWARE, "info", "a driver firmware error", _IGNORE),
    (
        (*_span(39, 41), *_span(70, 72), *_span(75, 77), 85, *_span(126, 135)),
        _APPLICATION,
        "info",
        "a copy engine error",
        _RESTART,
    ),
    ((43,), _APPLICATION, "info", "a channel stopped by a software fault", _IGNORE),
    ((44,), _HARDWARE, "info", "a fault during a context switch", _IGNORE),
    ((45,), _APPLICATION, "info", "clean-up after a kill or an error", "Follow any other Xid"),
    ((46,), _HARDWARE, "critical", "a halt in processing", _RESET),
    ((48,), _MEMORY, "critical", "a double-bit ECC error", _RESET),
    ((54,), _HARDWARE, "warning", "missing auxiliary power", _CHECK_POWER),
    ((60,), _APPLICATION, "info", "a security engine error", _RESTART),
    ((62,), _HARDWARE, "critical", "a micro-controller halt", _RESET),
    ((63,), _MEMORY, "warning", "a memory row marked for remapping", _RESET_LATER),
    ((64,), _MEMORY, "critical", "a failed row remap", _RETURN),
    ((66, 67), _HARDWARE, "info", "an illegal access by the driver", _IGNORE),
    ((68, *_span(82, 84), *_span(96, 105)), _APPLICATION, "info", "a decoder error", _RESTART),
    ((69,), _APPLICATION, "info", "a graphics engine class error", _RESTART),
    ((74,), _LINK, "critical", "an NVLink error", _RESET_LINKS),
    ((79,), _LOST, "critical", "a fall off the bus", _REBOOT),
    ((86, 88, 89, 139), _APPLICATION, "info", "a video engine error", _RESTART),
    ((92,), _MEMORY, "warning", "a high rate of single-bit ECC errors", _DIAGNOSE),
    ((93,), _HARDWARE, "info", "the InfoROM's wear limit", _IGNORE),
    ((94,), _MEMORY, "warning", "a contained memory error", _RESTART),
    ((95,), _MEMORY, "critical", "an uncontained memory error", _RESET),
    ((106, 107), _HARDWARE, "info", "a test message from the driver", _IGNORE),
    ((109,), _HARDWARE, "critical", "a context-switch timeout", _RESET),
    ((110,), _HARDWARE, "critical", "a security fault", _RESET),
    ((119,), _HARDWARE, "critical", "a GSP firmware timeout", _RESET),
    ((120,), _HARDWARE, "critical", "a GSP firmware error", _RESET),
    ((121,), _LINK, "info", "a corrected error on the link to the CPU", _IGNORE),
    ((136,), _LINK, "critical", "failed link training", _RESET),
    ((137,), _APPLICATION, "info", "an NVLink privilege error", _IGNORE),
    ((140,), _MEMORY, "critical", "an unrecovered ECC error", _RESET),
    ((141,), _APPLICATION, "info", "a fast path error", _IGNORE),
    ((143,), _LOST, "critical", "an initialisation error", _RESET),
    ((151,), _HARDWARE, "critical", "a key rotation error", _RESTART_MACHINE),
    ((152, 153), _HARDWARE, "info", "an error in the driver's own work", _IGNORE),
    ((155,), _LINK, "critical", "an NVLink software-defined error", _RESET),
    ((156,), _HARDWARE, "critical", "a retired compute resource", _RESET),
    ((157,), _HARDWARE, "info", "a resource that could not be retired", "Contact the vendor"),
    ((158,), _HARDWARE, "critical", "a fatal timeout", _RESET),
    ((159,), _HARDWARE, "warning", "a CHI non-data error", "Look for UVM errors in the log"),
    ((160,), _MEMORY, "info", "a retired memory channel", _IGNORE),
    ((161,), _MEMORY, "info", "a memory channel that could not be retired", _IGNORE),
    # NVIDIA lists no action for the rest, so none of them drains a node.
    (_span(162, 165), _HARDWARE, "info", "a power smoothing event", _IGNORE),
    ((167,), _HARDWARE, "warning", "a fatal PCIe timeout", _DIAGNOSE),
    ((171,), _MEMORY, "warning", "an uncorrectable DRAM error", "Follow the Xid 48"),
    ((172,), _MEMORY, "warning", "an uncorrectable SRAM error", "Follow the Xid 48"),
    ((173,), _LINK, "warning", "a fatal error on the link to the CPU", _DIAGNOSE),
    ((175,), _MEMORY, "warning", "a memory subsystem error", _DIAGNOSE),
    ((176,), _LINK, "info", "a corrected PCIe error", _IGNORE),
)
_XIDS = {code: Diagnosis(*row[1:]) for row in _ROWS for code in row[0]}

_NVLINK5 = _span(144, 150)
_HARMLESS_LINK_DOWN = {"38", "40"}  # The fatal sub-codes of Xid 149 that NVIDIA says to ignore.

_RECOVERY_ACTIONS: dict[str, tuple[Severity, str, str]] = {
    "0": ("info", "the end of a call for recovery", "Do nothing"),
    "1": ("critical", "a call for a GPU reset", _RESET),
    "2": ("critical", "a call for a reboot", _REBOOT),
    "3": ("warning", "a call to stop peer-to-peer traffic", "Stop the jobs that use NVLink"),
    "4": ("critical", "a call to drain and reset", _RESET_WHEN_DRAINED),
    "5": ("warning", "a call to recover the IMEX domain", "Restart IMEX across the domain"),
    "6": ("critical", "a call for a bus reset", _RESET_BUS),
    "7": ("critical", "a call for a system reboot", _REBOOT),
}

_SXIDS_FATAL_TO_HOST = {10003, 12020, 22003, 22011, *_span(23001, 23017)}
_SXIDS_FATAL_TO_PORT = {
    *(11001, 11009, 11013, *_span(11018, 11020)),
    *(12001, 12002, 12022, *_span(12024, 12027), *_span(12030, 12032)),
    *(14017, 15001, 15006, 15009, 15010, 15012, 15013),
    *(19047, 19048, 19054, 19056, 19058, 19060, 19061, 19063, 19064, 19066, 19067, 19069, 19070),
    *(20034, *_span(24004, 24007)),
}
_SXIDS_NON_FATAL = {10004, 10005, 11012, *_span(11021, 11023), 12021, 12023, 12028}
_SXIDS_NON_FATAL |= {20001, 20009, 20012, 22013}


def classify(event: Event) -> Diagnosis:
    """The verdict on an `xid.N` or `sxid.N` event."""
    family, _, number = event.code.partition(".")
    code = int(number) if number.isdecimal() else -1
    known = (_sxid if family == "sxid" else _xid)(code, event.details)
    diagnosis = known or Diagnosis(
        _HARDWARE, "warning", "an unknown error code", "Look it up in NVIDIA's catalogue"
    )
    follows = event.code in ("xid.45", "xid.154") or "caused_by" in event.details
    return replace(diagnosis, consequence=follows, rung=_RUNGS.get(diagnosis.advice))


def _clean_up(cause: str) -> Diagnosis:
    """An Xid 45 stands in for the fault that it names, whose own line may have been overwritten."""
    found = _xid(int(cause), {}) if cause.isdecimal() and cause != "154" else None
    if not found or found.severity == "info":
        return _XIDS[45]
    meaning = f"clean-up after Xid {cause}, {found.meaning}"
    return replace(found, meaning=meaning, variant=f"after_{cause}")


def _engine_exception(details: Mapping[str, str]) -> Diagnosis:
    """A program's bug strikes wherever the program runs, and a bad unit strikes every program."""
    if not (unit := details.get("unit")):
        return _XIDS[13]
    meaning = f"graphics engine exceptions at {unit} alone, in one job after another"
    suspect = Diagnosis(
        _HARDWARE, "warning", meaning, _DIAGNOSE, lasts_s=_DAY_S, variant="repeated"
    )
    process = details.get("pid", "")
    repeated = Escalation(suspect, 3, 7 * _DAY_S, 60, unit, process, across_jobs=True)
    return replace(_XIDS[13], escalation=repeated)


def _non_fatal_nvlink(details: Mapping[str, str]) -> Diagnosis:
    if "cross_contained" in details:
        meaning = "an NVLink error that has stopped the work on it"
        return Diagnosis(_LINK, "warning", meaning, _CHECK_LINKS, variant="contained")
    mild = Diagnosis(_LINK, "info", "a non-fatal NVLink error", _IGNORE)
    if "link" not in details:
        return mild
    meaning = "errors on many of its NVLinks at once"
    many = Diagnosis(_LINK, "warning", meaning, _CHECK_LINKS, variant="many_links")
    return replace(mild, escalation=Escalation(many, 8, 60, 0, witness=details["link"]))


def _xid(code: int, details: Mapping[str, str]) -> Diagnosis | None:
    if code == 154:
        unnamed: tuple[Severity, str, str] = (
            "warning",
            "a call for an unknown recovery action",
            "Read the action in nvidia-smi -q",
        )
        action = _RECOVERY_ACTIONS.get(details.get("recovery_action", ""), unnamed)
        return Diagnosis(_HARDWARE, *action)
    if code == 13:
        return _engine_exception(details)
    if code == 45:
        return _clean_up(details.get("caused_by", ""))
    if code == 94 and "needs_reset" in details:
        meaning = "a contained memory error that needs a reset"
        return Diagnosis(_MEMORY, "critical", meaning, _RESET_WHEN_DRAINED)
    if code not in _NVLINK5:
        return _XIDS.get(code)
    if "fatal" not in details:  # NVML and DCGM give the number alone.
        return Diagnosis(_LINK, "warning", "an NVLink error", "Read its line in the kernel log")
    if details["fatal"] == "false":
        return _non_fatal_nvlink(details)
    if code == 149 and details.get("subcode") in _HARMLESS_LINK_DOWN:
        return Diagnosis(_LINK, "info", "an NVLink going down that needs no reset", _IGNORE)
    return Diagnosis(_LINK, "critical", "a fatal NVLink error", _RESET)


def _sxid(code: int, details: Mapping[str, str]) -> Diagnosis | None:
    # The driver's own word outranks the table, since a code can be either.
    fatal = details.get("fatal")
    if code in _SXIDS_FATAL_TO_HOST and fatal != "false":
        return Diagnosis(_LINK, "critical", "a fatal NVSwitch error", _REBOOT)
    if fatal == "true" or (fatal is None and code in _SXIDS_FATAL_TO_PORT):
        return Diagnosis(_LINK, "critical", "a fatal NVSwitch port error", _RESET_SWITCHES)
    if fatal == "false" or code in _SXIDS_NON_FATAL:
        return Diagnosis(_LINK, "info", "a non-fatal NVSwitch error", _IGNORE)
    return None
