"""How each GPU's temperature follows from power: a linear fit that knows how sure it is.

    temperature = inlet + resistance x (own power, through three lags) + preheating by neighbours

The fit starts from what is true of any card and takes one reading at a time, as a Kalman filter
does. Under a load that it has not met, its own or a neighbour's, it is unsure and learns fast.
Under one that it knows, it is sure and learns over hours.
"""

import numpy as np

from rackwatch.core.arrays import Floats, Ints
from rackwatch.models.engine.groups import Groups
from rackwatch.models.engine.table import Table
from rackwatch.models.engine.window import Window

SINK_LAG_S, CHASSIS_LAG_S = 25, 150
DEFAULT_INLET_C = 26

_BOARD = 8  # GPUs that may share air or coolant.
_NO_INDEX = 4095
# Each term's weight before any reading, and how far a card's own may be from that.
_PRIOR, _PRIOR_DOUBT = np.array(
    [
        (0, 8),  # °C by which its inlet differs from the one assumed. The rest are in °C a watt.
        (0.06, 0.05),  # Its whole resistance.
        (0.02, 0.02),  # The part of that which acts at once: the die.
        (0.01, 0.02),  # The part that takes minutes: a big heat sink, the chassis, the fans.
        *[(0.001, 0.012)] * (_BOARD - 1),  # Each neighbour's exhaust.
    ]
).T
_TERMS = len(_PRIOR)
# A covariance is symmetric, so only a triangle is kept. `_PACKED` has each cell's place in that.
_ROW, _COLUMN = np.tril_indices(_TERMS)
_PACKED = np.empty((_TERMS, _TERMS), np.int64)
_PACKED[_ROW, _COLUMN] = _PACKED[_COLUMN, _ROW] = np.arange(len(_ROW))
_PRIOR_COVARIANCE = np.diag(_PRIOR_DOUBT**2)[_ROW, _COLUMN]
_BATCH = 512  # So many GPUs' covariances stay in the processor's cache.
_AGEING_PER_S = 5e-11  # Doubt that returns, as a share of the first. It makes a memory of hours.
_BEND_C_PER_W = 0.03  # How far the resistance may differ at a load that is new.


def _indices(table: Table, slots: Ints) -> Ints:
    index = table.column("index")
    for slot in slots[np.isnan(index[slots])].tolist():
        digits = table.names[slot].rpartition("/gpu")[2]
        index[slot] = min(int(digits), _NO_INDEX) if digits.isdecimal() else _NO_INDEX
    return index[slots].astype(np.int64)


def _places(table: Table, slots: Ints, node: Ints) -> Ints:
    """A number for each GPU that counts through one node after another."""
    return node * (_NO_INDEX + 1) + _indices(table, slots)


def same_slot(window: Window) -> Groups:
    """The GPUs with the same index in a rack's nodes."""
    return window.seated(_same_slot)


def _same_slot(table: Table, slots: Ints) -> Groups:
    return Groups(_places(table, slots, table.group[slots]))


def sides(window: Window) -> Groups:
    """The halves of each board, each behind its own fans."""
    return window.seated(_sides)


def _sides(table: Table, slots: Ints) -> Groups:
    return Groups(_places(table, slots, table.owner[slots]) // (_BOARD // 2))


def _batches(count: int) -> list[slice]:
    return [slice(start, start + _BATCH) for start in range(0, count, _BATCH)]


def _outer(vectors: Floats) -> Floats:
    """Each row's product with itself, as the start of a packed triangle."""
    kept = vectors.shape[1] > _ROW
    return np.asarray(vectors.take(_ROW[kept], axis=1) * vectors.take(_COLUMN[kept], axis=1))


class Heating:
    """The fits of the GPUs in `slots`, each in a numbered `node`. `gpus` are indices of those."""

    def __init__(self, table: Table, slots: Ints, node: Ints) -> None:
        self._slots = slots
        self._weights = table.column("heating weights", _TERMS)
        self._covariance = table.column("heating covariance", len(_ROW))
        self._highest_w = table.column("heating highest")
        new = self._slots[np.isnan(self._weights[self._slots, 0])]
        self._weights[new], self._covariance[new] = _PRIOR, _PRIOR_COVARIANCE
        place = _places(table, slots, node)
        boards, board = np.unique(place // _BOARD, return_inverse=True)
        self._seats = len(boards) * _BOARD
        self._seat = board * _BOARD + place % _BOARD

    def terms(self, gpus: Ints, power_w: Floats, sink_w: Floats, chassis_w: Floats) -> Floats:
        """A row for each of `gpus`, from the power of all: now, and through each lag."""
        seated_w = np.zeros(self._seats)
        seated_w[self._seat] = np.nan_to_num(sink_w + chassis_w) / 2
        neighbours_w = seated_w[self._seat[gpus, None] ^ np.arange(1, _BOARD)]  # The other seats.
        own = (np.ones(len(sink_w)), sink_w, power_w - sink_w, chassis_w - sink_w)
        return np.column_stack([*(each[gpus] for each in own), neighbours_w])

    def predict(self, gpus: Ints, terms: Floats) -> tuple[Floats, Floats, Floats]:
        """The rise above the inlet, its variance, and its covariance with each weight."""
        slots = self._slots[gpus]
        self._extend(slots, terms[:, 1])
        leverage = np.empty(terms.shape)
        for some in _batches(len(slots)):
            covariance = self._covariance[slots[some]].take(_PACKED, axis=1)
            leverage[some] = np.einsum("gij,gj->gi", covariance, terms[some])
        variance = np.maximum(np.einsum("gi,gi->g", leverage, terms), 0)
        return np.einsum("gi,gi->g", self._weights[slots], terms), variance, leverage

    def _extend(self, slots: Ints, sink_w: Floats) -> None:
        """Lets the line bend above the highest load so far, of which readings have said nothing."""
        before_w = self._highest_w[slots]
        self._highest_w[slots] = np.fmax(before_w, sink_w)
        new = sink_w > before_w
        pivot = np.column_stack([-before_w[new], np.ones(new.sum())])
        doubt = _BEND_C_PER_W**2 * (1 - before_w[new] / sink_w[new])
        self._covariance[slots[new], :3] += doubt[:, None] * _outer(pivot)

    def learn(
        self, gpus: Ints, leverage: Floats, error_c: Floats, variance: Floats, for_s: Floats
    ) -> None:
        """`variance` is that of the error: the prediction's and the reading's together."""
        slots = self._slots[gpus]
        self._weights[slots] += leverage * (error_c / variance)[:, None]
        step = leverage / np.sqrt(variance)[:, None]
        for some in _batches(len(slots)):
            ageing = for_s[some, None] * (_AGEING_PER_S * _PRIOR_COVARIANCE)
            self._covariance[slots[some]] += ageing - _outer(step[some])

    def teach(self, power_w: Floats, heat_c: Floats, variance: Floats) -> None:
        """Takes each GPU's temperature under a steady load of all, where that is known."""
        gpus = np.flatnonzero(~np.isnan(power_w + heat_c))
        fit_c, unsure, leverage = self.predict(gpus, self.terms(gpus, power_w, power_w, power_w))
        error_c = heat_c[gpus] - DEFAULT_INLET_C - fit_c
        self.learn(gpus, leverage, error_c, unsure + variance[gpus], np.zeros(len(gpus)))

    def settled_rise_c(self, power_w: Floats) -> Floats:
        """What each fit gives for a steady load of all."""
        terms = self.terms(np.arange(len(power_w)), power_w, power_w, power_w)
        return np.asarray(np.einsum("gi,gi->g", self._weights[self._slots], terms))
