"""Says whether a live stream's samples must be judged at this tick.

Judging five seconds at once costs half as much as judging each, and finds the same. So samples wait
for up to `EVERY_S`, but only while no finding could open or clear in them.
"""

from collections.abc import Sequence

import numpy as np

from rackwatch.core.devices import DEVICE_KINDS
from rackwatch.models.engine.clocks import ARRIVED_TICK
from rackwatch.models.engine.hysteresis import REASSERT_S, Episode
from rackwatch.models.engine.intake import MAX_WAIT_TICKS, Rows
from rackwatch.models.engine.scopes import Scopes
from rackwatch.models.engine.state import State
from rackwatch.models.engine.table import OWNERS, Table
from rackwatch.models.engine.window import EVERY_METRIC, HEARD_S
from rackwatch.models.missing import filled
from rackwatch.models.rule import SampleRule

EVERY_S = 5  # A job's beat is a multiple of it, and so never lacks samples that wait.

_PATIENT_S = 10  # No sample waits until it is this old, so no hold this long can pass unseen.
_MOST_ROWS = 2**11  # With more at each tick, the cost is in the samples and not in the calls.
_MISSED_TICKS = 30  # By then, a GPU that vanished from a quick source has an episode.
_READ_LATELY_S = 600


class Urgency:
    """The reasons why a stream's samples may not wait. Make a new one when the settings change."""

    def __init__(self, state: State, rules: Sequence[SampleRule], scopes: Scopes) -> None:
        self._state, self._rules, self._scopes = state, rules, scopes
        self._until_tick = state.ticks + 1 + MAX_WAIT_TICKS
        self._judged_s = state.tick_s
        self._known_scopes = 0
        self._prompt: dict[str, list[str] | None] = {}

    def is_due(self, arrived: Sequence[Rows]) -> bool:
        """Call it at each tick, with what has come since the last."""
        state = self._state
        if self._known_scopes != len(self._scopes.settings):
            self._known_scopes, self._prompt = len(self._scopes.settings), self._prompt_metrics()
        are_many = sum(len(rows.slot) for rows in arrived) > _MOST_ROWS
        if are_many or sum(map(self._has_news, arrived)):  # Not `any`: each must be remembered.
            self._until_tick = state.ticks + MAX_WAIT_TICKS
        is_due = (
            state.ticks <= self._until_tick
            or state.tick_s // EVERY_S != self._judged_s // EVERY_S
            or bool(state.clears or state.swaps or state.undated.by_owner)
            or self._has_waited()
            or self._has_episode_near_a_turn()
            or _has_missed_a_gpu(state)
        )
        if is_due:
            self._judged_s = state.tick_s
        return is_due

    def _prompt_metrics(self) -> dict[str, list[str] | None]:
        """By kind, those of which one reading may be enough. None stands for all."""
        watched: dict[str, list[tuple[str, ...]]] = {}
        for rule in self._rules:
            holds_s = [self._scopes.numbers(rule.name, name) for name in ("for_s", "clear_s")]
            if rule.is_prompt or np.min(holds_s) < _PATIENT_S:
                for kind in rule.watches.keys() - {OWNERS}:  # Those are judged at every tick.
                    watched.setdefault(kind, []).append(rule.watches[kind])
        if any(metrics in ((), EVERY_METRIC) for each in watched.values() for metrics in each):
            return dict.fromkeys(DEVICE_KINDS)
        return {kind: sorted(set().union(*each)) for kind, each in watched.items()}

    def _has_news(self, rows: Rows) -> bool:
        """Whether they have a device's first reading, or a change in a prompt metric."""
        table, prompt = self._state.table(rows.schema.kind), self._prompt.get(rows.schema.kind, [])
        if prompt is None:
            return True
        is_first = table.kind == "gpu" and np.isnan(table.column(HEARD_S)[rows.slot]).any()
        return _has_changed(table, rows, prompt) or bool(is_first)

    def _has_waited(self) -> bool:
        waiting, oldest_ms = self._state.waiting, (self._state.tick_s - _PATIENT_S + 2) * 1000
        return any(rows.time_ms.min(initial=oldest_ms) < oldest_ms for rows in waiting)

    def _has_episode_near_a_turn(self) -> bool:
        now_s = self._state.tick_s
        return any(
            _is_near_a_turn(episode, now_s)
            for key, episodes in self._state.episodes.items()
            if episodes and key.split(" ")[1] != OWNERS
            for episode in episodes.values()
        )


def _has_changed(table: Table, rows: Rows, metrics: list[str]) -> bool:
    """Whether any of these metrics differs from its device's last to arrive."""
    columns = rows.schema.columns
    if not (present := [place for place, metric in enumerate(metrics) if metric in columns]):
        return False
    last = table.fields(f"arrived {' '.join(metrics)}", len(metrics))
    values = rows.values.T[[columns[metrics[place]] for place in present]]
    before = last.take(rows.slot, axis=1)[present]
    if not np.count_nonzero((values != before) & ~np.isnan(values)):
        return False
    last[np.array(present)[:, None], rows.slot] = filled(values, before)
    return True


def _is_near_a_turn(episode: Episode, now_s: int) -> bool:
    """Whether the next few readings may have its finding opened, repeated or cleared."""
    if now_s - episode.read_s > _READ_LATELY_S:
        return False
    if episode.asserted_s is None or episode.calm_s:
        return True
    return now_s - episode.asserted_s >= REASSERT_S and episode.bad_s == episode.read_s


def _has_missed_a_gpu(state: State) -> bool:
    """Whether one has lately been left out of its node's reports, each of which is a witness."""
    gpus = state.table("gpu")
    tick = gpus.column(ARRIVED_TICK)
    if not (away := (tick < state.ticks - 1) & (tick > state.ticks - _MISSED_TICKS)).any():
        return False
    node_tick = np.zeros(len(state.table(OWNERS).names))
    np.maximum.at(node_tick, gpus.owner, filled(tick, 0))
    return bool((away & (tick < node_tick[gpus.owner])).any())
