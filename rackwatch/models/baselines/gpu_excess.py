"""How much hotter each GPU is than its past, its rack and its slot say, and how much it may be.

The limits are the settings of `gpu.cooling_degraded`.
"""

from typing import NamedTuple

import numpy as np

from rackwatch.core.arrays import Bools, Floats
from rackwatch.models.baselines.gpu_beat import Thermal
from rackwatch.models.baselines.gpu_heating import same_slot
from rackwatch.models.baselines.gpu_thermal import INLET_DOUBT_C
from rackwatch.models.engine.window import Window

_LEAST_C = 2  # Sensors read whole degrees.
_LEAST_BETWEEN_NODES_C = 4
_BLIND = 0.5  # Where even this loss would be within the doubt, a GPU has not been judged.
_ALIKE = 0.2  # Loads that differ by no more than this share.
_MANY = 8
_SCATTERS = 4  # How many standard deviations healthy GPUs may differ by.
_DEVIATION_PER_MEDIAN = 1.48


class Excess(NamedTuple):
    """The result of one comparison. It is NaN where that could not be made."""

    over_c: Floats
    limit_c: Floats
    allowed_c: Floats  # The limit, widened by doubt.

    @property
    def shares(self) -> Floats:
        """Of what is allowed, which opens a finding, and of the limit: doubt must not clear it."""
        return self.over_c / np.stack([self.allowed_c, self.limit_c + self.allowed_c * 0])


def against_its_past(window: Window, model: Thermal) -> Excess:
    expected_c = model.rise_c - model.excess_c
    limit_c = np.maximum(window.setting("loss_ratio") * expected_c, _LEAST_C)
    suspect, doubt_c = model.suspect > 0, model.doubt_c
    # A suspect learns nothing, so new loads leave it in doubt. Its slot can bear it out.
    if suspect.any():
        doubt_c = np.where(suspect & _stands_out(window, model), 0, doubt_c)
    hidden = (doubt_c > _BLIND * model.rise_c) | (suspect & (model.excess_c < limit_c / 2))
    return Excess(np.where(hidden, np.nan, model.excess_c), limit_c, np.hypot(limit_c, doubt_c))


def _stands_out(window: Window, model: Thermal) -> Bools:
    """Of many in its slot, whatever their loads and their neighbours'."""
    slots, resistance = same_slot(window), model.rise_c / _settled_w(model)
    loss = resistance / slots.median(resistance, at_least=_MANY) - 1
    scatter = _DEVIATION_PER_MEDIAN * slots.median(np.abs(loss))
    return np.asarray(loss > np.maximum(window.setting("slot_loss_ratio"), _SCATTERS * scatter))


def against_its_rack_s_past(window: Window, model: Thermal) -> Excess:
    """A blocked tray heats all its GPUs alike, so only the rest of the rack can show it."""
    warming_c = model.warming_c + model.rise_c * 0
    alone_c = model.rise_c - warming_c
    both = np.stack([warming_c, warming_c / alone_c])
    added, scaled = same_slot(window).median_of_others(both, at_least=2)
    over_c = warming_c - np.maximum(np.maximum(added, scaled * alone_c), 0)
    limit_c = window.setting("node_loss_ratio") * (model.rise_c - over_c)
    limit_c = np.maximum(limit_c, _LEAST_BETWEEN_NODES_C)
    return Excess(over_c, limit_c, limit_c + model.warming_doubt_c)


def against_same_slot(window: Window, model: Thermal, cap_w: Floats) -> tuple[Excess, Excess]:
    """One that was bad from the first second has no good past, but slots run alike in all nodes.

    Returns what is the GPU's own, and all that it has, with its node's part.
    """
    slots, nodes = same_slot(window), window.nodes
    # Preheating is alike only where the GPUs of a node work alike.
    uneven = nodes.total(np.abs(model.sink_w / nodes.median(model.sink_w) - 1) > _ALIKE) > 0
    power_w = np.where(uneven, np.nan, _settled_w(model))
    resistance = (model.rise_c - np.nan_to_num(model.idle_offset_c)) / power_w
    warmth = model.chassis_w / power_w
    usual = slots.median_of_others(resistance, at_least=2)
    usual_w, usual_warmth = slots.median(np.stack([power_w, warmth]) + resistance * 0)
    expected_c, loss = usual * power_w, resistance / usual - 1
    # Another load means other fan speeds, and an inlet that counts for more or less.
    other_load = np.abs(power_w / usual_w - 1)
    doubt_c = INLET_DOUBT_C * other_load
    lingering_c = 0.5 * expected_c * np.maximum(warmth - usual_warmth, 0)

    in_node = nodes.median(loss)
    scatter = _DEVIATION_PER_MEDIAN * window.rack_groups.median(np.abs(loss - in_node))
    # The rest of its node shows what is the node's, but for what a few GPUs differ by anyway.
    rest = nodes.median_of_others(loss, at_least=2)
    rest -= np.clip(rest, -scatter, scatter)
    few = 1 + 1 / slots.total(~np.isnan(loss))  # A few nodes give a rough median.
    limit = few * np.maximum(window.setting("slot_loss_ratio"), _SCATTERS * scatter)
    limit_c = np.maximum(limit * expected_c * (1 + rest), _LEAST_BETWEEN_NODES_C)
    own = Excess((loss - rest) * expected_c, limit_c, limit_c + doubt_c / 3 + lingering_c)

    # A node with another power limit, or far from the others' load, may be another make.
    unlike = (other_load > _ALIKE) | (np.abs(cap_w / slots.median(cap_w) - 1) > 0.05)
    limit_c = np.maximum(window.setting("node_loss_ratio") * expected_c, _LEAST_BETWEEN_NODES_C)
    over_c = np.where(unlike, np.nan, loss * expected_c)
    return own, Excess(over_c, limit_c, limit_c + doubt_c + lingering_c)


def _settled_w(model: Thermal) -> Floats:
    """The power that its heat reflects, where that has been steady for a while."""
    settled = (np.abs(model.power_w / model.sink_w - 1) < 0.1) & (model.unseen < 0.7)
    return np.where(settled, (model.power_w + model.sink_w) / 2, np.nan)
