"""Xid events from an exporter's series: DCGM's gauge of the last code, and counts of each code."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from rackwatch.collectors.formats.counts import (
    Count,
    Counts,
    Runs,
    among,
    left_out,
    rows_by_device,
    window_ms,
)
from rackwatch.collectors.formats.series import Samples, Series
from rackwatch.collectors.formats.xid_gauge import XidGauge
from rackwatch.core.aliases import normalised
from rackwatch.core.arrays import Bools, Ints, extended
from rackwatch.core.findings import GAUGE_XID
from rackwatch.core.records import Event

# How the text of an event from each begins. DCGM's counts end as its gauge does, when it restarts.
_COUNTS = {
    "dcgm_exp_xid_errors_count": GAUGE_XID,
    "dcgm_exp_xid_errors_total": GAUGE_XID,
    "nvidia_smi_xid_errors_total": "nvidia_gpu_exporter reports Xid",
}
_GAUGE = "gauge"
_SAME_XID_MS = 120_000  # One series may be a refresh and a scrape behind another.
_RECENT_MS = 900_000  # What a window this short holds is news, even at first sight.
_MAX_COUNT = 2**32 - 1


def counts_xids(name: str) -> bool:
    return normalised(name) in _COUNTS


def xid_count(series: Series) -> Count:
    name, labels = series
    code = labels.get("xid", "")
    number = int(code) if code.isdecimal() and len(code) < 5 else 0
    return Count(name, number or None, window_ms(name, labels))


class XidSeries:
    """A follower of all the series that tell of Xids, which gives each Xid once.

    `is_history` says that it gets every sample, and not only those that have changed.
    """

    def __init__(self, is_history: bool) -> None:
        self._is_history = is_history
        self._gauge, self._counts = XidGauge(), Counts()
        self._is_gauge: Bools = np.empty(0, bool)
        # For each GPU whose gauge has held a code, since when it has reported without the gauge.
        self._gaugeless_ms: dict[str, float] = {}
        self._told: dict[tuple[str, str], tuple[str, int]] = {}  # By which series, and when.

    def forget_series(self) -> None:
        self._is_gauge = np.empty(0, bool)
        self._counts.forget_series()

    def add(self, is_gauge: Bools, counts: Mapping[int, Count]) -> None:
        """Takes which of some more series are gauges, and which are counts."""
        self._is_gauge = extended(self._is_gauge, is_gauge)
        self._counts.add(len(is_gauge), counts)

    def tells(self, series: Ints) -> Bools:
        """Which of these are gauges or counts."""
        return self._is_gauge[series] | self._counts.is_count(series)

    def follow_level(
        self, devices: Sequence[str], device: Ints, samples: Samples, first_ms: Mapping[str, int]
    ) -> None:
        """Takes readings in which no gauge or count has changed. Only time has passed."""
        self._counts.runs(devices, device, samples, first_ms)

    def events(
        self,
        devices: Sequence[str],
        device: Ints,
        samples: Samples,
        first_ms: Mapping[str, int],
        new: Sequence[int],
    ) -> list[Event]:
        """`first_ms` says when each GPU was first heard, and `new` lists those first heard now."""
        runs = self._counts.runs(devices, device, samples, first_ms)
        told = list(_rises(devices, self._counts.counts, runs)) if runs else []
        # The exporter leaves the gauge out until a GPU's first Xid, so a GPU starts at zero.
        zeros = [(number, first_ms[devices[number]]) for number in new]
        is_gauge = self._is_gauge[samples.series]
        zeros += self._gone_gauges(devices, device, samples, is_gauge) if self._is_history else ()
        zeroed, zeroed_ms = np.array(zeros, np.int64).reshape(-1, 2).T
        rows = np.flatnonzero(is_gauge)
        changes = self._gauge.events(
            devices,
            np.append(zeroed, device[rows]),
            np.append(zeroed_ms, samples.time_ms[rows]),
            np.append(np.zeros(len(zeros)), samples.values[rows]),
        )
        told += [(_GAUGE, _doubted(event, first_ms[event.device])) for event in changes]
        told.sort(key=lambda pair: (pair[1].time_ms, "sticky" in pair[1].details))
        return [event for teller, event in told if not self._is_repeat(teller, event)]

    def _is_repeat(self, teller: str, event: Event) -> bool:
        key = event.device, event.code
        earlier, at_ms = self._told.get(key, (teller, 0))
        if earlier != teller and abs(event.time_ms - at_ms) < _SAME_XID_MS:
            return True
        self._told[key] = teller, event.time_ms
        return False

    def _gone_gauges(
        self, devices: Sequence[str], device: Ints, samples: Samples, is_gauge: Bools
    ) -> Iterator[tuple[int, int]]:
        """The GPUs and times at which a gauge has long been left out, as after a reboot."""
        for number in np.unique(device[is_gauge & (samples.values > 0)]).tolist():
            self._gaugeless_ms.setdefault(devices[number], np.nan)
        if not self._gaugeless_ms:
            return
        watched = among(self._gaugeless_ms, devices, device)
        for own in rows_by_device(device, watched[device]):
            name, times_ms = devices[device[own[0]]], np.unique(samples.time_ms[own])
            gauged = np.isin(times_ms, samples.time_ms[own[is_gauge[own]]])
            is_first = times_ms == times_ms[0]
            gone, since_ms = left_out(times_ms, gauged, is_first, self._gaugeless_ms[name])
            self._gaugeless_ms[name] = since_ms[-1]
            firsts = gone & ~np.append(False, gone[:-1])
            yield from ((int(device[own[0]]), each) for each in times_ms[firsts].tolist())


def _doubted(event: Event, first_ms: int) -> Event:
    """The gauge of a GPU's first scrape may come after the rest of it, and be as old."""
    is_first = event.code.startswith("xid.") and event.time_ms <= first_ms
    return replace(event, details={"sticky": "true"}) if is_first else event


def _rises(
    devices: Sequence[str], counts: Sequence[Count], runs: Runs
) -> Iterator[tuple[str, Event]]:
    """Each with the name of the series that tells of it."""
    is_first = np.isnan(runs.before)
    is_total = np.array([not each.window_ms for each in counts])[runs.counted]
    # A total that falls has started again from zero. A window only lets old Xids go.
    from_zero = is_first | (is_total & (runs.values < runs.before))
    rise = np.where(from_zero, runs.values, runs.values - runs.before)
    for at in np.flatnonzero(rise >= 1).tolist():
        name, code, span_ms = counts[runs.counted[at]]
        may_be_old = is_first[at] and not (span_ms and span_ms <= _RECENT_MS)
        event = Event(
            int(runs.time_ms[at]),
            devices[runs.device[at]],
            f"xid.{code}",
            f"{_COUNTS[normalised(name)]} {code}",
            {"sticky": "true"} if may_be_old else {},
            int(min(rise[at], _MAX_COUNT)),
        )
        yield name, event
