"""How much hotter each GPU is than its past, its rack and its slot say, and how much it may be.

The limits are the settings of `gpu.cooling_degraded`.
"""

from typing import NamedTuple

import numpy as np

from rackwatch.core.arrays import Bools, Floats
from rackwatch.models.baselines.gpu_beat import SETTLED, Thermal
from rackwatch.models.baselines.gpu_heating import same_slot, sides
from rackwatch.models.baselines.gpu_thermal import INLET_DOUBT_C
from rackwatch.models.engine.window import Window
from rackwatch.models.missing import filled

_LEAST_C = 2  # Sensors read whole degrees.
_LEAST_BETWEEN_NODES_C = 4
_BLIND = 0.5  # Where even this loss would be within the doubt, a GPU has not been judged.
_ALIKE = 0.2  # Loads that differ by no more than this share.
_MANY = 8
_MOST_UNSEEN = 0.7  # In its first minute, a GPU's heat is mostly from before.
_SIDE_SHARE = 0.7  # Of a node's limit: the two sides of one node differ less than two nodes do.
_PAST_SHARE = 0.6  # Likewise: a node differs less from its own past than from other nodes.
_SCATTERS = 4  # How many standard deviations healthy GPUs may differ by.
_DEVIATION_PER_MEDIAN, _DEVIATION_PER_MEAN = 1.48, 1.25
_CARD_SCATTER = 0.05  # That of healthy air-cooled cards. Cold plates may be more alike.
_INLET_SCATTER_C = 1.2  # That of what else differs between nodes: their inlets, fans and sensors.
_REST_DOUBT = 1 / 3  # The share of a small loss in the rest of a node that is its own cards' doing.
_SCATTER_ERROR = 0.9  # Over the root of a number of cards: the relative error of their scatter.
_LINGERING = 0.5  # The share of a higher load's heat that may be left after it.
_PACE = 0.1  # Plates cool at different paces, even when their loads fall together.


class Excess(NamedTuple):
    """The result of one comparison. It is NaN where that could not be made."""

    over_c: Floats
    limit_c: Floats
    allowed_c: Floats  # The limit, widened by doubt.

    @property
    def shares(self) -> Floats:
        """Of what is allowed, which opens a finding, and of the limit: doubt must not clear it."""
        bounds_c: Floats = np.stack([self.allowed_c, self.limit_c + self.allowed_c * 0])
        return self.over_c / bounds_c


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
    slots, resistance = same_slot(window), _resistance(window, model)
    loss = resistance / slots.median(resistance, at_least=_MANY) - 1
    scatter = _DEVIATION_PER_MEDIAN * slots.median(np.abs(loss))
    limit = np.maximum(window.setting("slot_loss_ratio"), _SCATTERS * scatter)
    warmth = model.chassis_w / _settled_w(model)
    lingering = _LINGERING * np.maximum(warmth - slots.median(warmth + loss * 0), 0)
    return np.asarray(loss > limit + lingering + _PACE * np.maximum(warmth - 1, 0))


def known_warming_c(model: Thermal) -> Floats:
    return np.where(model.unseen < _MOST_UNSEEN, model.warming_c, np.nan)


def against_its_rack_s_past(window: Window, model: Thermal) -> Excess:
    """A blocked tray heats all its GPUs alike, so only the rest of the rack can show it."""
    warming_c = known_warming_c(model) + model.rise_c * 0
    alone_c = model.rise_c - warming_c
    both = np.stack([warming_c, warming_c / alone_c])
    added, scaled = same_slot(window).median_of_others(both, at_least=2)
    over_c = warming_c - np.maximum(np.maximum(added, scaled * alone_c), 0)
    limit_c = _PAST_SHARE * window.setting("node_loss_ratio") * (model.rise_c - over_c)
    limit_c = np.maximum(limit_c, _LEAST_BETWEEN_NODES_C)
    return Excess(over_c, limit_c, limit_c + model.warming_doubt_c)


def against_same_slot(window: Window, model: Thermal, cap_w: Floats) -> tuple[Excess, ...]:
    """One that was bad from the first second has no good past, but slots run alike in all nodes.

    Returns what is the GPU's own, what is its side's, and all that it has.
    """
    slots, nodes = same_slot(window), window.nodes
    # Preheating is alike only where the GPUs of a node work alike.
    uneven = np.abs(model.sink_w / nodes.median(model.sink_w) - 1) > _ALIKE
    # Cards warm and cool each at its own pace, so they are alike only once they have settled.
    uneven = nodes.total(uneven | (model.unsettled > SETTLED)) > 0
    power_w = np.where(uneven, np.nan, _settled_w(model))
    resistance = np.where(uneven, np.nan, _resistance(window, model))
    usual = slots.median_of_others(resistance, at_least=2)
    usual_w = slots.median(power_w + resistance * 0)
    expected_c, loss = usual * power_w, resistance / usual - 1
    # An idle offset has taken a part of its node's loss with it, but of the card's only if its own.
    taken, in_node = np.minimum(filled(model.idle_w / power_w, 0), 0.25), nodes.median(loss)
    apart = (loss - in_node) / (1 - taken * filled(model.idle_own, 0))
    loss, apart = in_node / (1 - taken) + apart, np.abs(apart)
    # Another load means other fan speeds, and an inlet that counts for more or less.
    other_load = np.abs(power_w / usual_w - 1)
    doubt_c = INLET_DOUBT_C * other_load

    scatter = _DEVIATION_PER_MEDIAN * window.rack_groups.median(apart)
    # The rest of its node shows what is the node's, but for what a few GPUs differ by anyway.
    rest = nodes.median_of_others(loss, at_least=2)
    rest -= _REST_DOUBT * np.clip(rest, -scatter, scatter)
    count = slots.total(~np.isnan(loss))
    limit = (1 + 1 / count) * window.setting("slot_loss_ratio")
    # The same degree is more of a small rise: that of a cool slot, or of a light load.
    likely = _likely_scatter(window, apart, count, _INLET_SCATTER_C / expected_c)
    limit = np.maximum(limit, _SCATTERS * np.maximum(scatter, likely))
    # The median of a few is rough, so it must be as far over their mean. A bad one counts little.
    capped = np.minimum(resistance, usual * (1 + limit))
    mean = (slots.total(capped) - capped) / (count - 1)
    limit = (1 + limit) * np.maximum(mean / usual, 1) - 1
    limit_c = np.maximum(limit * expected_c * (1 + rest), _LEAST_BETWEEN_NODES_C)
    allowed_c = np.hypot(limit_c, np.fmin(np.nan_to_num(model.doubt_c), limit_c / 2))
    allowed_c += _LINGERING * model.unsettled * expected_c  # A quick card gets there first.
    own = Excess((loss - rest) * expected_c, limit_c, allowed_c + doubt_c / 3)

    # A node with another power limit, or far from the others' load, may be another make.
    unlike = (other_load > _ALIKE) | (np.abs(cap_w / slots.median(cap_w) - 1) > 0.05)
    limit_c = np.maximum(window.setting("node_loss_ratio") * expected_c, _LEAST_BETWEEN_NODES_C)
    over_c = np.where(unlike, np.nan, loss * expected_c)
    side = _of_side(window, loss, count, expected_c, doubt_c / 3)
    return own, side, Excess(over_c, limit_c, limit_c + doubt_c)


def _of_side(
    window: Window, loss: Floats, count: Floats, expected_c: Floats, doubt_c: Floats
) -> Excess:
    """A failed fan warms one side of a board, and the other fans speed up and cool the rest."""
    side, nodes, racks = sides(window), window.nodes, window.rack_groups
    known = ~np.isnan(loss)
    here = side.total(known)
    there = nodes.total(known) - here
    mean = side.total(loss) / here
    rest = np.where((here > 2) & (there > 2), (nodes.total(loss) - mean * here) / there, np.nan)
    # How the GPUs within a side differ, throughout the rack.
    variance = racks.total((loss - mean) ** 2) / racks.total(known * (1 - 1 / here))
    likely = _likely_scatter(window, np.abs(loss - mean) / np.sqrt(1 - 1 / here), count)
    scatter = np.maximum(np.sqrt(variance), likely) * np.sqrt(1 / here + 1 / there)
    limit = np.maximum(_SIDE_SHARE * window.setting("node_loss_ratio"), _SCATTERS * scatter)
    over = np.minimum(mean, side.second_highest(loss)) - rest  # One bad plate is not its side.
    limit_c = np.maximum(limit * expected_c, _LEAST_BETWEEN_NODES_C)
    return Excess(over * expected_c, limit_c, limit_c + doubt_c)


def _likely_scatter(
    window: Window, apart: Floats, count: Floats, of_nodes: Floats | float = 0
) -> Floats:
    """The scatter of healthy losses: that of cards anywhere, unless the rack's own rules it out.

    `apart` is how far each loss is from its fellows', `count` how many cards its slot has, and
    `of_nodes` what the nodes add to the scatter. Among hundreds of racks, some look even by chance,
    and a limit drawn from that would be passed by their healthy cards. By the median of `apart`,
    far more would look so than by its mean.
    """
    # A loss is against the median of the slot's other cards, which has a scatter of its own.
    of_cards = _CARD_SCATTER**2 * (1 + np.pi / 2 / np.maximum(count - 1, 1))
    cards = window.rack_groups.total(~np.isnan(apart))
    mean = window.rack_groups.total(np.minimum(apart, 2 * _CARD_SCATTER)) / cards
    most = _DEVIATION_PER_MEAN * mean * np.exp(_SCATTERS * _SCATTER_ERROR / np.sqrt(cards))
    return np.minimum(np.sqrt(of_cards + of_nodes**2), most)


def _resistance(window: Window, model: Thermal) -> Floats:
    """°C a watt, over an inlet that a slot's GPUs have in common."""
    inlet_c = same_slot(window).median(model.temperature_c - model.rise_c)
    rise_c = model.temperature_c - inlet_c - np.nan_to_num(model.idle_offset_c)
    return np.where(np.isnan(model.rise_c), np.nan, rise_c / _settled_w(model))


def _settled_w(model: Thermal) -> Floats:
    """The power that its heat reflects, where that has been steady for a while."""
    settled = (np.abs(model.power_w / model.sink_w - 1) < 0.1) & (model.unseen < _MOST_UNSEEN)
    return np.where(settled, (model.power_w + model.sink_w) / 2, np.nan)
