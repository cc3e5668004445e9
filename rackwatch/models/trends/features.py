"""What is known of each GPU when a day ends, and what then happened to it."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from rackwatch.core.arrays import Bools, Floats, Ints
from rackwatch.core.records import Event
from rackwatch.models.trends import drift
from rackwatch.models.trends.days import Days
from rackwatch.models.trends.faults import Fault
from rackwatch.models.xid_catalogue import classify


class Feature(NamedTuple):
    """One input of the watch list's model: a measure of a GPU over its last few days."""

    column: str
    days: int
    noun: str

    @property
    def name(self) -> str:
        return f"{self.column}_{self.days}d"

    def describe(self, value: float) -> str:
        if self.column == "cooling_loss_pct":
            return f"{self.noun}: {value:.0f}%"
        return f"{self.noun} in {self.days} days: {value:,.0f}"


_COUNTED = {
    "corrected_errors": "corrected ECC errors",
    "remaps": "remapped rows",
    "nvlink_errors": "NVLink errors",
    "pcie_replays": "PCIe replays",
    "throttled_minutes": "minutes throttled",
    "xids": "hardware Xids",
}
# Two spans of each count let a linear model tell a quickening from a steady trickle.
FEATURES = (
    *(Feature(column, days, noun) for column, noun in _COUNTED.items() for days in (2, 14)),
    Feature("incidents", 30, "hardware incidents"),
    Feature("cooling_loss_pct", 3, "cooling lost"),
)
LOOK_BACK_DAYS = max(drift.WINDOW_DAYS, *(feature.days for feature in FEATURES))


class Fleet:
    """Every GPU's daily counts and faults, which give the watch list its features and outcomes.

    Counts are kept by card, so they follow one that moves and do not pass to its successor.
    """

    def __init__(self, days: Days, faults: Sequence[Fault], xids: Iterable[Event]) -> None:
        self.days = days
        shape = (len(days), len(days.card_numbers))
        counts = {name: np.zeros(shape, np.float32) for name in (*_COUNTED, "incidents")}
        rows, gpus = np.nonzero(days.seen & ~days.swapped)
        for name in _COUNTED.keys() & days.columns.keys():
            np.add.at(counts[name], (rows, days.card[rows, gpus]), days.columns[name][rows, gpus])
        for event in xids:
            if classify(event).kind != "gpu.application_error":
                card = days.cards.at(days.cards.names.usual_name(event.device), event.time_ms)
                counts["xids"][self._cell(card, event.time_ms)] += event.count
        self._failed, self._broken = np.zeros(shape, bool), np.zeros(shape, bool)
        for fault in faults:
            counts["incidents"][self._cell(fault.card, fault.at_ms)] += 1
            if fault.critical_ms is not None and fault.card in days.card_numbers:
                self._failed[self._cell(fault.card, fault.critical_ms)] = True
                end = None if fault.resolved_ms is None else max(0, days.row(fault.resolved_ms))
                start = max(0, days.row(fault.critical_ms))
                self._broken[start:end, days.card_numbers[fault.card]] = True
        self._counts = counts

    def _cell(self, card: str | None, time_ms: int) -> tuple[list[int], list[int]]:
        """An index that picks nothing if the card or the day is not in the grids."""
        row, number = self.days.row(time_ms), self.days.card_numbers.get(card or "")
        return ([row], [number]) if number is not None and 0 <= row < len(self.days) else ([], [])

    def in_service(self, row: int) -> Bools:
        """A GPU with a critical incident open is past watching, and would flatter any model."""
        seen = self.days.seen[max(0, row - 1) : row + 1].any(axis=0)
        return np.asarray(seen & ~self._broken[row, self.days.card[row]])

    def features(self, row: int) -> Floats:
        """GPUs by `FEATURES`, from this day and earlier ones alone."""
        columns = []
        for column, days, _ in FEATURES:
            if column in self._counts:
                total = self._counts[column][max(0, row + 1 - days) : row + 1].sum(axis=0)
                columns.append(total[self.days.card[row]])
            else:
                loss = drift.loss(self.days, row, days)
                share = np.fmax.reduce((loss.excess_c - loss.doubt_c) / loss.expected_c)
                columns.append(np.floor(100 * np.fmax(share, 0)))
        return np.column_stack(columns).astype(float)

    def failures(self, row: int, horizon_days: int) -> Ints:
        """For each GPU, a number for its card's next critical fault within the horizon, or -1."""
        card = self.days.card[row]
        ahead = self._failed[row + 1 : row + 1 + horizon_days, card]
        day = row + 1 + ahead.argmax(axis=0)
        return np.where(ahead.any(axis=0), card * len(self.days) + day, -1)
