"""One step of the cooling model, for all GPUs at once. docs/cooling.md describes its parts.

Each GPU's fit predicts its temperature, and the error is read twice. Against the errors of its
neighbours it shows a failing cold plate. Against its own last minutes it shows what the cooling of
its node or rack is doing. The fit then learns from the reading, unless either has shown trouble.
"""

from typing import NamedTuple

import numpy as np

from rackwatch.core.arrays import Bools, Floats
from rackwatch.models.baselines.gpu_heating import (
    CHASSIS_LAG_S,
    DEFAULT_INLET_C,
    SINK_LAG_S,
    Heating,
    same_slot,
)
from rackwatch.models.baselines.rack_load import FRESH_S
from rackwatch.models.engine.window import Window
from rackwatch.models.missing import filled

BEAT_S = 10
SETTLED = 0.1  # A load has settled when no more than this share of the heat is from another.

_LOADED_W, _LOADED_PCT, _LOADED_RISE_C = 150, 30, 8
# The times that averages cover.
_SMOOTH_S, _PATIENT_S, _ROOM_S, _NOISE_S, _RECENT_S, _USUAL_S = 20, 100, 300, 600, 1200, 3600
_PRECISION = 0.02  # Noise is averaged down toward this share of the rise.
_SIGMAS = 3
_READING_C = 1  # How far a reading is from a perfect fit, at best.
_UNSEEN_C = 2  # And further at first, for heat from before the readings began.
# The standard error that a fit makes of a change: in its neighbours' errors, in a load that is
# still moving, and in its own load. Jobs differ by so much in heat for each watt, and no more.
_OF_SHARED, _OF_MOVING, _OF_MOVED, _MOST_MOVED = 0.15, 0.05, 0.3, 0.15
_OF_PACE = 0.2  # Likewise, of the heat that a whole node has yet to gain or lose.
# A GPU this far over its fit may be in the early part of a fault, so nothing is learned.
_GATE, _RECENT_GATE_C = 0.04, 3.5
_PLAIN_LOSS = 0.1
_PAUSE_S = 600
_OF_FLOW = 0.4  # The most of a rise that goes inversely with the flow.


class Thermal(NamedTuple):
    """What the rules know of each GPU as of its latest beat: one row, or a grid of them."""

    temperature_c: Floats  # Smoothed, as `power_w` is.
    power_w: Floats
    sink_w: Floats  # Its power, through each lag.
    chassis_w: Floats
    unseen: Floats  # How much of its heat may be from before its readings began, from 1 to 0.
    unsettled: Floats  # The share of its heat that may still be from another load.
    rise_c: Floats  # Above the inlet. NaN unless it is loaded.
    idle_offset_c: Floats  # Over the same slot in other nodes, when they were idle together,
    idle_w: Floats  # its power then,
    idle_own: Floats  # and how far that offset is its own and not its node's, from 1 to 0.
    excess_c: Floats  # Over its fit, less what its neighbours share.
    doubt_c: Floats  # How much of that noise and changes of load could explain.
    suspect: Floats  # 1 while it may have a fault.
    warming_c: Floats  # Over its last minutes, whatever its neighbours do.
    warming_doubt_c: Floats
    warm: Floats  # Above 0 while that may be a fault.


class Memory(NamedTuple):
    """What else is kept of each GPU from one beat to the next."""

    read_s: Floats
    use_pct: Floats
    idle_inlet_c: Floats
    room_c: Floats  # The slow part of its error, which its whole node has.
    error_c: Floats  # The rest.
    shared_c: Floats  # The part of that which its neighbours have too, smoothed.
    last_excess_c: Floats  # Not smoothed.
    unsure_c: Floats  # The fit's own standard error.
    judged_s: Floats
    jitter: Floats  # The variance of its excess from beat to beat,
    stray: Floats  # and over minutes.
    usual_w: Floats
    moved: Floats  # How far its load is from that, as a share, less its neighbours' move.
    loss: Floats  # A suspect's excess when it was last beyond doubt, as a share of its rise.
    stepped: Floats  # 1 while it has an excess that came all at once.
    recent_s: Floats
    recent_error_c: Floats
    recent_fit_c: Floats
    recent_rack_w: Floats
    recent_lpm: Floats


class Coolant(NamedTuple):
    """What is measured of each GPU's rack."""

    supply_c: Floats
    shift_c: Floats  # How far that has moved since it was first read.
    flow_lpm: Floats


def _follow(average: Floats, value: Floats, weight: Floats) -> None:
    """Moves an average in place. It starts at its first value, and ignores NaN."""
    moved = average + weight * (value - average)
    np.copyto(average, filled(moved, value), where=~np.isnan(value + weight))


class Beat:
    """The step. It changes, in place, the state of the GPUs that have a beat."""

    def __init__(
        self, window: Window, now: Thermal, memory: Memory, beat: Bools, time_s: float
    ) -> None:
        self._window, self._now, self._memory, self._beat = window, now, memory, beat
        gap_s = time_s - memory.read_s
        self.fresh = beat | (gap_s <= FRESH_S)
        # This, and so every weight, is NaN for a GPU that has no beat.
        self._gap_s = np.where(beat, np.maximum(filled(gap_s, BEAT_S), 1), np.nan)
        self._smoothing = np.minimum(self._weight(_SMOOTH_S), 0.5)
        np.copyto(memory.read_s, time_s, where=beat)

    def _weight(self, over_s: float) -> Floats:
        """What this beat counts for in an exponential average."""
        return -np.expm1(self._gap_s / -over_s)

    def _mean_weight(self, so_far_s: Floats, over_s: float) -> Floats:
        """The same in an average that is a plain mean until it covers `over_s`."""
        return np.minimum(self._gap_s / np.minimum(so_far_s, over_s), 1)

    def _set(self, field: Floats, value: Floats | Bools) -> None:
        np.copyto(field, value, where=self._beat)

    def run(self, heating: Heating, means: Floats, coolant: Coolant) -> None:
        now, memory, (heat_c, power_w, use_pct) = self._now, self._memory, means
        self._lag(heat_c, power_w, use_pct)
        self._rise(coolant.supply_c)

        gpus = np.flatnonzero(self._beat)
        fit_c, variance = np.full((2, len(heat_c)), np.nan)
        sink_w = np.where(self.fresh, now.sink_w, np.nan)
        terms = heating.terms(gpus, power_w, sink_w, now.chassis_w)
        fit_c[gpus], variance[gpus], leverage = heating.predict(gpus, terms)
        _follow(memory.unsure_c, np.sqrt(variance), self._smoothing)
        # A measured change of supply has its own rule, so it is taken out here.
        error_c = heat_c - coolant.shift_c - DEFAULT_INLET_C - fit_c

        self._against_its_last_minutes(fit_c + coolant.shift_c, error_c, variance, coolant.flow_lpm)
        was_cool = now.excess_c < _GATE * now.rise_c
        excess_c, patience = self._against_neighbours(error_c)
        noise, change = self._noise(excess_c, patience), self._change_of_load(patience)
        misfit = memory.unsure_c**2 + (_OF_SHARED * memory.shared_c) ** 2
        sudden = self._sudden(excess_c, misfit + noise + change)
        change += self._pace(sudden, was_cool)
        self._set(now.doubt_c, _SIGMAS * np.sqrt(misfit + noise + change))
        suspect = self._suspect(excess_c) | sudden
        common_c = self._follow_room(suspect)

        variance += _READING_C**2 + (_UNSEEN_C * now.unseen) ** 2 + common_c**2 + change
        variance += filled(memory.jitter + memory.stray, 0)
        taught = ~(suspect | (now.warm > 0))[gpus]
        gpus, leverage = gpus[taught], leverage[taught]
        heating.learn(gpus, leverage, memory.error_c[gpus], variance[gpus], self._gap_s[gpus])

    def _lag(self, heat_c: Floats, power_w: Floats, use_pct: Floats) -> None:
        now, slowly = self._now, self._weight(CHASSIS_LAG_S)
        _follow(now.temperature_c, heat_c, self._smoothing)
        _follow(now.power_w, power_w, self._smoothing)
        _follow(self._memory.use_pct, use_pct, self._smoothing)
        _follow(now.sink_w, power_w, self._weight(SINK_LAG_S))
        _follow(now.chassis_w, power_w, slowly)
        faded = filled(now.unseen * (1 - slowly), 1)
        self._set(now.unseen, np.where(self._gap_s > FRESH_S, np.maximum(faded, slowly), faded))
        # The lags cross when a load comes back, and that is not yet rest.
        apart = np.abs(now.sink_w - now.chassis_w) / np.maximum(now.sink_w, now.chassis_w)
        self._set(now.unsettled, np.fmax(apart, now.unsettled * (1 - slowly)))

    def _rise(self, supply_c: Floats) -> None:
        """Where no supply is measured, an idle GPU is a thermometer for its own inlet."""
        now, memory, window = self._now, self._memory, self._window
        busy = (now.power_w >= _LOADED_W) & ~(memory.use_pct < _LOADED_PCT)
        resting = self.fresh & ~busy & (now.chassis_w < 1.25 * now.power_w)
        idle = resting & (window.nodes.total(self.fresh & ~resting) == 0)
        if (idle & self._beat).any():
            inlet_c = np.where(idle, now.temperature_c - np.minimum(0.04 * now.power_w, 7), np.nan)
            offset_c = inlet_c - same_slot(window).median(inlet_c, at_least=3)
            # While each card keeps its own share of its last job's heat, only the node's is of use.
            is_own = now.unsettled < SETTLED
            offset_c = np.where(is_own, offset_c, window.nodes.median(offset_c))
            _follow(now.idle_own, is_own + offset_c * 0, self._smoothing)
            _follow(memory.idle_inlet_c, inlet_c, self._smoothing)
            _follow(now.idle_offset_c, offset_c, self._smoothing)
            _follow(now.idle_w, now.power_w + offset_c * 0, self._smoothing)
        rise_c = now.temperature_c - filled(supply_c, filled(memory.idle_inlet_c, DEFAULT_INLET_C))
        self._set(now.rise_c, np.where(busy & (rise_c >= _LOADED_RISE_C), rise_c, np.nan))

    def _loaded(self, values: Floats) -> Floats:
        return np.where(self.fresh & ~np.isnan(self._now.rise_c), values, np.nan)

    def _against_its_last_minutes(
        self, fit_c: Floats, error_c: Floats, variance: Floats, flow_lpm: Floats
    ) -> None:
        now, memory = self._now, self._memory
        moved_c = fit_c - memory.recent_fit_c
        # Fans and pumps follow the load, so a GPU that has got no hotter proves nothing.
        doubt_c = np.maximum(_OF_MOVED * moved_c, -moved_c)
        # Running under its fit at a lighter load may have been the fit's own error.
        doubt_c += np.maximum(np.minimum(-memory.recent_error_c, moved_c), 0)
        doubt_c += 2 * np.sqrt(np.maximum(variance - _READING_C**2, 0))
        # When other jobs end, the rack's pumps may slow and warm the GPUs that still work.
        load_w = np.where(self.fresh, np.minimum(now.sink_w, now.chassis_w), 0)
        rack_w = self._window.rack_groups.total(load_w)
        slowed = np.fmin(memory.recent_rack_w / rack_w, memory.recent_lpm / flow_lpm)
        doubt_c += np.fmax(_OF_FLOW * (slowed - 1) * now.rise_c, 0)
        warming_c = error_c - memory.recent_error_c
        # More doubt than there is warming to explain would only linger in the average.
        doubt_c = np.minimum(doubt_c, np.maximum(warming_c, 0) + 2 * _RECENT_GATE_C)
        _follow(now.warming_c, warming_c, self._smoothing)
        _follow(now.warming_doubt_c, doubt_c, self._smoothing)
        sure, over_c = memory.unsure_c < 2 * _READING_C, now.warming_c - _RECENT_GATE_C
        # Under another load, as in a checkpoint, it takes minutes of cool readings to clear.
        cooling = np.where(now.warming_doubt_c > _RECENT_GATE_C, self._gap_s / _PAUSE_S, 1)
        warm = np.maximum(filled(now.warm, 0) - cooling * (over_c < 0), 0)
        self._set(now.warm, np.where(sure & (over_c > now.warming_doubt_c), 1, warm))
        # The errors of a fit that is still unsure say little of those to come. A load that stays
        # starts the minutes again, but a pause must not, or a fault would slip in behind it.
        passing = (now.unsettled > SETTLED) & (memory.recent_s > CHASSIS_LAG_S)
        calm = self._beat & ~(now.warm > 0) & (sure | ~passing)
        kept = passing | (sure & (np.abs(moved_c) < _RECENT_GATE_C))
        np.copyto(memory.recent_s, filled(memory.recent_s, 0) * kept + self._gap_s, where=calm)
        weight = np.where(calm, self._mean_weight(memory.recent_s, _RECENT_S), np.nan)
        _follow(memory.recent_error_c, error_c, weight)
        _follow(memory.recent_fit_c, fit_c, weight)
        _follow(memory.recent_rack_w, rack_w, weight)
        _follow(memory.recent_lpm, flow_lpm, weight)

    def _against_neighbours(self, error_c: Floats) -> tuple[Floats, Floats]:
        """Returns this beat's own excess, and its weight: noisy readings count for less."""
        now, memory = self._now, self._memory
        self._set(memory.error_c, error_c - filled(memory.room_c, 0))
        shared_c = self._shared_c(self._loaded(memory.error_c))
        excess_c = memory.error_c - shared_c
        wanted = 2 * (_PRECISION * now.rise_c) ** 2 / memory.jitter
        patience = np.fmin(np.maximum(wanted, self._weight(_PATIENT_S)), self._smoothing)
        self._set(now.excess_c, filled(now.excess_c, excess_c * 0))
        _follow(now.excess_c, excess_c, patience)
        _follow(memory.shared_c, shared_c, patience)
        return excess_c, patience

    def _shared_c(self, error_c: Floats) -> Floats:
        """The part of each error that the GPU's node has too, or its rack if it works alone."""
        window, rise_c = self._window, self._now.rise_c
        both, loaded = np.stack([error_c, error_c / rise_c]), ~np.isnan(error_c)
        peers = window.nodes.median_of_others(both)
        if (loaded & np.isnan(peers[0])).any():
            peers = filled(peers, window.rack_groups.median_of_others(both))
        # Warmer air adds to every rise and slower fans multiply it: allow for the worse.
        shared_c = np.maximum(peers[0], peers[1] * rise_c)
        # Of two, the one that is cooler than its fit proves nothing against the other.
        shared_c = np.where(window.nodes.total(loaded) < 3, np.maximum(shared_c, 0), shared_c)
        # A change of flow warms the plates that are second in line more, in every node alike.
        in_slot_c = same_slot(window).median(error_c - shared_c, at_least=3)
        return np.asarray(shared_c + np.fmax(in_slot_c, 0))

    def _noise(self, excess_c: Floats, patience: Floats) -> Floats:
        """The variance of a healthy GPU's smoothed excess, measured where a fault cannot show."""
        now, memory = self._now, self._memory
        # A fault is a step or a drift, so what changes from beat to beat is noise.
        jump = (excess_c - memory.last_excess_c) ** 2 / 2
        self._set(memory.last_excess_c, excess_c)
        self._set(memory.judged_s, filled(memory.judged_s, 0) + filled(self._gap_s + jump * 0, 0))
        weight = self._mean_weight(memory.judged_s, _NOISE_S) + jump * 0
        _follow(memory.jitter, np.minimum(jump, 1 + _SIGMAS**2 * filled(memory.jitter, 1)), weight)
        # No fault makes a GPU cooler, so the cool side is half of how far the fit strays.
        # That of its first minutes will not come again.
        cool = np.maximum(np.clip(now.excess_c, -3, 0) ** 2 - memory.unsure_c**2, 0)
        cool *= now.unseen < 0.1
        _follow(memory.stray, np.where(now.suspect > 0, np.nan, 2 * cool), weight)
        return filled(np.fmax(memory.jitter * patience / (2 - patience), memory.stray), 0)

    def _change_of_load(self, patience: Floats) -> Floats:
        """The variance from loads that change apart. What a node's GPUs do together cancels out."""
        now, memory, nodes = self._now, self._memory, self._window.nodes
        load_w = self._loaded(now.power_w)
        weight = self._mean_weight(memory.judged_s, _USUAL_S)
        _follow(memory.usual_w, np.where(now.suspect > 0, np.nan, load_w), weight)
        moving_w = np.where(self.fresh, now.sink_w - now.chassis_w, np.nan)
        both = np.stack([moving_w, load_w / memory.usual_w - 1])
        moving_w, moved = both - nodes.median(both)
        # No fit has the lags just right, whether its own or those of its neighbours' exhaust.
        moving_c = nodes.highest(np.abs(moving_w)) * now.rise_c / now.power_w
        # Sampled power misses a part of each job, and not the same part of the next.
        _follow(memory.moved, moved, patience)
        moved_c = now.rise_c * np.minimum(np.maximum(np.abs(memory.moved), moved), _MOST_MOVED)
        return filled(_OF_MOVING * moving_c, 0) ** 2 + filled(_OF_MOVED * moved_c, 0) ** 2

    def _pace(self, sudden: Bools, was_cool: Bools) -> Floats:
        """The variance from a large change, which each card takes at its own pace.

        Once the sinks have caught up, cards part only gradually, so that explains no step.
        """
        now, memory = self._now, self._memory
        lasts = (memory.stepped > 0) & (sudden | (now.suspect > 0))
        caught_up = np.abs(now.sink_w / now.power_w - 1) < _PRECISION
        self._set(memory.stepped, (sudden & was_cool & caught_up) | lasts)
        pace_c = _OF_PACE * np.fmax((now.unsettled - SETTLED) * now.rise_c, 0)
        return np.where(memory.stepped > 0, 0, pace_c**2)

    def _suspect(self, excess_c: Floats) -> Bools:
        """Suspicion takes two standard errors where a finding takes three, so it comes first."""
        now, memory = self._now, self._memory
        least_c = _GATE * now.rise_c
        gate_c = np.hypot(least_c, now.doubt_c * 2 / _SIGMAS)
        # Under a new load, the fit may be too unsure to show that a plain fault has gone. And a
        # bad heat sink shows only once it has filled with heat.
        fallen_c = memory.loss * now.rise_c - now.excess_c
        filling = now.chassis_w < (1 - SETTLED) * now.sink_w
        hidden = (memory.loss > _PLAIN_LOSS) & ((fallen_c < now.doubt_c) | filling)
        over = (now.excess_c > gate_c) & ~np.isnan(excess_c)
        # Doubt can keep a GPU from coming under suspicion, but only a cool reading clears it.
        cleared = (now.excess_c < least_c) & ~hidden
        self._set(now.suspect, over | ((now.suspect > 0) & ~cleared))
        loss = np.where(now.excess_c > now.doubt_c, now.excess_c / now.rise_c, np.nan)
        self._set(memory.loss, np.where(now.suspect > 0, filled(loss, memory.loss), np.nan))
        return np.asarray(now.suspect > 0)

    def _sudden(self, excess_c: Floats, variance: Floats) -> Bools:
        """A step must not be learned before the average shows it."""
        gate_c = np.hypot(_GATE * self._now.rise_c, 2 * np.sqrt(variance))
        jitter_c = np.sqrt(filled(self._memory.jitter, 1))
        return np.asarray(excess_c > np.hypot(1.5 * gate_c, _SIGMAS * jitter_c))

    def _follow_room(self, suspect: Bools) -> Floats:
        """Returns a node's common error, which is the room's doing as far as its fits are sure."""
        memory = self._memory
        calm_c = np.where(self.fresh & ~suspect, memory.error_c, np.nan)
        both = np.stack([calm_c, calm_c / (1 + (memory.unsure_c / _READING_C) ** 2)])
        medians = filled(self._window.nodes.median(both), 0)
        self._set(memory.room_c, filled(memory.room_c, 0) + self._weight(_ROOM_S) * medians[1])
        common_c: Floats = medians[0]
        return common_c
