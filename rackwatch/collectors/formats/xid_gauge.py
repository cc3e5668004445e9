"""DCGM's Xid gauge holds the last code until DCGM restarts. Only its changes are events."""

from collections.abc import Sequence

import numpy as np

from rackwatch.collectors.formats.counts import among, rows_by_device
from rackwatch.core.aliases import normalised
from rackwatch.core.arrays import Floats, Ints
from rackwatch.core.findings import GAUGE_XID
from rackwatch.core.records import Event

_NAMES = {"dcgm_fi_dev_xid_errors", "dcgm_fi_dev_xid_error", "xider", "field_230"}
_NAMES |= {"xid", "xid_error", "xid_errors"}
_CODES = 10_000  # Anything higher is a "no value" marker.


def is_xid_gauge(name: str) -> bool:
    return normalised(name) in _NAMES


class XidGauge:
    """A tracker of DCGM's Xid gauge, which turns its changes into events.

    It remembers each device's codes, so successive calls must not go back in time.
    """

    def __init__(self) -> None:
        self._codes: dict[str, Ints] = {}  # Of the gauges that are not at zero.
        self._heard: set[str] = set()

    def events(
        self, devices: Sequence[str], device_index: Ints, time_ms: Ints, codes: Floats
    ) -> list[Event]:
        """Rows may be in any order, as in a `Block`. Zero is "no Xid"; NaN says nothing.

        A code that was there at first sight may be months old, so its event is marked `sticky`.
        A return to zero is a `gpu.reset`: DCGM restarts for a reset, and with the node.
        """
        rows = np.flatnonzero((codes >= 0) & (codes < _CODES))
        # Nearly every gauge was at zero, or unheard, and is at zero. Those need no look each.
        stirred = among(self._codes, devices, device_index[rows])
        stirred[device_index[rows[codes[rows] > 0]]] = True
        events: list[Event] = []
        for own in rows_by_device(device_index[rows], stirred[device_index[rows]]):
            device, at = devices[device_index[rows[own[0]]]], rows[own]
            events += self._changes(device, time_ms[at], codes[at].astype(np.int64))
        heard = np.flatnonzero(np.bincount(device_index[rows])).tolist()
        self._heard.update(map(devices.__getitem__, heard))
        return events

    def _changes(self, device: str, time_ms: Ints, codes: Ints) -> list[Event]:
        # An instant may hold several codes: Prometheus keeps a replaced series for minutes.
        instants, step = np.unique(time_ms, return_inverse=True)
        held = np.unique(step * _CODES + codes)
        before = self._codes.pop(device, np.zeros(1, np.int64) if device in self._heard else None)
        carried = held + _CODES if before is None else np.concatenate([before, held + _CODES])
        if (last := np.unique(codes[step == len(instants) - 1])).any():
            self._codes[device] = last
        new = held[(held % _CODES > 0) & ~np.isin(held, carried)]
        events = [
            Event(
                int(instants[at]),
                device,
                f"xid.{code}",
                f"{GAUGE_XID} {code}",
                {"sticky": "true"} if before is None and at == 0 else {},
            )
            for at, code in (divmod(key, _CODES) for key in new.tolist())
        ]
        raised = np.isin(np.arange(len(instants)), step[codes > 0])
        was_raised = np.append(before is not None and before.any(), raised[:-1])
        text, details = "DCGM's Xid gauge is back at zero", {"inferred_from": "xid_gauge"}
        for reset_ms in instants[was_raised & ~raised].tolist():
            events.append(Event(reset_ms, device, "gpu.reset", text, details))
        return sorted(events, key=lambda event: event.time_ms)
