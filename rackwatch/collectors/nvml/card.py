"""One GPU, and the Xid events of them all."""

import time
from collections.abc import Callable
from contextlib import suppress
from ctypes import addressof
from typing import Any

import pynvml as nv

from rackwatch.collectors.nvml import calls, fields

_RECHECK_S = 300  # What is supported changes, as when MIG is turned off.
_MAX_XIDS = 1000  # In one reading.

# Only these can be called broken. Some drivers answer "unknown error" for an extra they lack.
_ESSENTIAL = frozenset({"identity", "fields", "slow fields", *calls.FAST} - {"temperature margin"})


class Xids:
    """A reader of the Xid events that NVML gives for all the GPUs.

    They come with no time and no text, so the kernel log's are better.
    """

    def __init__(self) -> None:
        self._indexes: dict[int, int] = {}
        self._events = None
        with suppress(nv.NVMLError):  # Some virtual GPUs have no events.
            self._events = nv.nvmlEventSetCreate()

    def watch(self, index: int, handle: Any) -> None:
        if self._events:
            with suppress(nv.NVMLError):
                nv.nvmlDeviceRegisterEvents(handle, nv.nvmlEventTypeXidCriticalError, self._events)
                self._indexes[addressof(handle.contents)] = index

    def read(self, _slow: bool) -> dict[str, Any]:
        xids: list[tuple[int | None, int]] = []
        # A timeout ends the queue. A lost GPU does too, and its card reports that.
        with suppress(nv.NVMLError):
            while self._indexes and len(xids) < _MAX_XIDS:
                event = nv.nvmlEventSetWait_v2(self._events, 0)
                index = (
                    self._indexes.get(addressof(event.device.contents)) if event.device else None
                )
                xids.append((index, event.eventData))
        return {"xids": xids}


class Card:
    """A reader of one GPU's names, metrics and troubles through NVML."""

    def __init__(self, index: int, driver: tuple[int, ...], xids: Xids) -> None:
        self._index, self._xids = index, xids
        self._handle: Any = None
        self._identity: dict[str, str] = {}
        self._fields = [fields.FieldReader(each, driver) for each in (fields.FAST, fields.SLOW)]
        self._fast = {**calls.FAST, "fields": self._fields[0]}
        self._slow = {**calls.SLOW, "slow fields": self._fields[1], "activity": calls.Activity()}
        self._unsupported: set[str] = set()
        self._recheck_at = time.monotonic() + _RECHECK_S
        self._troubles: dict[str, tuple[str, str]] = {}  # By reader: an event's code and text.

    def read(self, slow: bool) -> dict[str, Any]:
        if time.monotonic() > self._recheck_at:
            self._recheck_at = time.monotonic() + _RECHECK_S
            self._unsupported.clear()
            for reader in self._fields:
                reader.forget_support()
        if self._handle is None:
            self._identity = self._try("identity", self._open)
            slow = True
        reading: dict[str, Any] = {"identity": self._identity}
        if self._handle is not None:
            reading["fast"] = self._read_all(self._fast)
            reading["slow"] = self._read_all(self._slow) if slow else {}
        reading["troubles"] = dict(self._troubles.values())
        return reading

    def _open(self, _: None) -> dict[str, str]:
        handle = nv.nvmlDeviceGetHandleByIndex(self._index)
        identity = {"pci": nv.nvmlDeviceGetPciInfo(handle).busId}
        for name, function in (
            ("uuid", nv.nvmlDeviceGetUUID),
            ("serial", nv.nvmlDeviceGetSerial),
            ("model", nv.nvmlDeviceGetName),
            ("firmware", nv.nvmlDeviceGetVbiosVersion),
        ):
            with suppress(nv.NVMLError):  # If it is the GPU that is broken, its readings say so.
                identity[name] = function(handle)
        self._xids.watch(self._index, handle)
        self._handle = handle
        return identity

    def _read_all(self, readers: dict[str, Any]) -> dict[str, Any]:
        values: dict[str, Any] = {}
        for name, reader in readers.items():
            if name not in self._unsupported:
                values |= self._try(name, reader)
        return values

    def _try(self, name: str, reader: Callable[[Any], dict[str, Any]]) -> dict[str, Any]:
        self._troubles.pop(name, None)
        try:
            return reader(self._handle)
        except nv.NVMLError as error:
            code = fields.FAULTS.get(error.value)
            broken = name in _ESSENTIAL and error.value not in fields.UNSUPPORTED
            if code or broken or self._handle is None:
                self._troubles[name] = code or "gpu.read_error", f"reading its {name}: {error}"
            elif error.value in fields.UNSUPPORTED:
                self._unsupported.add(name)
            return {}
