"""Senders' clocks, as the times on their samples compare with the times at which those arrive.

A stream is one source's samples of one device. Its newest time tells which of these it is:

- in step: close to the time of arrival;
- on a wrong clock: ahead of that, or behind it by an amount that stays the same;
- a backlog or history: behind, and either gaining on the present or not moving at all.

Samples are moved in time only where they could not be judged otherwise: out of the future, and past
what has been judged when a clock is set back. A slow clock is left alone, since each device is
judged on its own timeline, and `dating` gives its findings their true times.
"""

from collections import defaultdict
from dataclasses import dataclass, fields, replace

import numpy as np

from rackwatch.core.arrays import Bools, Floats, Ints
from rackwatch.core.devices import PLANT_KINDS
from rackwatch.models.engine.intake import JUDGED, JUDGED_STEP_S, MAX_LAG_S, Rows
from rackwatch.models.engine.table import OWNERS, RACKS, Table
from rackwatch.models.missing import filled

CURRENT_MS = 60_000  # What is no older than this on arrival is the present.
PACE_MS = 10_000  # A stream that keeps its distance for this long has a wrong clock.

_AHEAD_MS = 3000  # Less than this simply waits for its time.
_GAIN_MS, _SLIP_MS = 5000, 3000
_STEP_MS = 10_000  # Less than a reboot takes, so a smaller step cannot put a boot in doubt.

# Columns of the table of owners, by the service's clock. Being `JUDGED`, a clear keeps them.
ARRIVED_TICK = f"{JUDGED} arrived_tick"  # When anything of it last came. Devices have one too.
UNSETTLED_MS = f"{JUDGED} unsettled_ms"  # When a stream last gained or slipped. Racks have one too.
BEHIND_MS = f"{JUDGED} behind_ms"  # When a GPU last sent a backlog or history.
IN_STEP_MS = f"{JUDGED} in_step_ms"
SKEW_MS = f"{JUDGED} skew_ms"  # How far ahead a wrong clock is, and when that was last seen.
SKEWED_MS = f"{JUDGED} skewed_ms"
GAP_START_MS = f"{JUDGED} gap_start_ms"  # The last gap that a stream has caught up across.
GAP_END_MS = f"{JUDGED} gap_end_ms"
SPLICED_MS = f"{JUDGED} spliced_ms"  # When a stream that may be a backlog was last moved in time.
SET_BACK_MS = f"{JUDGED} set_back_ms"  # When the times within a backlog last went back.


class Clock:
    """One owner's columns. What is not known is minus infinity."""

    def __init__(self, owners: Table, owner: str) -> None:
        self._table, self._owner = owners, owner

    def __getitem__(self, column: str) -> float:
        return value_of(self._table, self._owner, column)

    @property
    def known_ms(self) -> int:
        """When it last spoke of the present, or 0."""
        return int(max(self[IN_STEP_MS], self[SKEWED_MS], 0))

    def skews_ms(self, since_ms: int) -> list[int]:
        """How far ahead each of its clocks that has been seen since then is."""
        skewed = self[SKEWED_MS] >= since_ms and self[SKEW_MS] > -np.inf
        right = [0] if self[IN_STEP_MS] >= since_ms else []
        return [*right, int(self[SKEW_MS])] if skewed else right


def value_of(table: Table, name: str, column: str) -> float:
    if name not in table.slot_of or column not in table.memory:
        return -np.inf
    return float(np.fmax(table.column(column)[table.slot_of[name]], -np.inf))


@dataclass(slots=True)
class _Streams:
    """What is remembered of some streams, with an element for each."""

    newest_ms: Floats  # In the last arrival, as sent.
    shift_ms: Floats  # Added to its times.
    reached_ms: Floats  # The latest of its times so far, shifted.
    lead_ms: Floats  # The distance from the present that it is keeping, and since when.
    lead_since_ms: Floats
    skew_ms: Floats  # NaN unless its clock is wrong.
    known_ms: Floats  # When it last spoke of the present.


_FIELDS = [each.name for each in fields(_Streams)]


def align(tables: dict[str, Table], arrived: list[Rows], now_ms: int) -> list[Rows]:
    """Learns from what has come since the last tick, and returns it ready to be judged."""
    by_source = defaultdict(list)
    for rows in arrived:
        by_source[rows.schema.kind, rows.schema.source].append(rows)
    aligned = []
    for (kind, source), group in by_source.items():
        shift_ms = _follow(tables, tables[kind], source, group, now_ms)
        if shift_ms.any():
            group = [replace(r, time_ms=np.maximum(r.time_ms + shift_ms[r.slot], 0)) for r in group]
        aligned += group
    return aligned


def is_past(owners: Table, owner: int, at_s: int, now_s: int) -> bool:
    """Whether a sample came in a backlog, and is not just from a slow clock."""
    skew_ms = np.fmin(owners.column(SKEW_MS)[owner], 0)
    return bool((now_s - at_s) * 1000 + skew_ms > 2 * CURRENT_MS)


def _follow(
    tables: dict[str, Table], table: Table, source: str, group: list[Rows], now_ms: int
) -> Ints:
    """Returns each of the table's shifts for this source."""
    slot = np.concatenate([rows.slot for rows in group])
    time_ms = np.concatenate([rows.time_ms for rows in group]).astype(float)
    newest_ms = np.full(len(table.names), -np.inf)
    np.maximum.at(newest_ms, slot, time_ms)
    slots = np.flatnonzero(newest_ms >= 0)
    memory = table.fields(f"{JUDGED} clock {source}", len(_FIELDS))
    streams = _Streams(*memory.take(slots, axis=1))
    if (new := np.isnan(streams.newest_ms)).any():
        oldest_ms = np.full(len(table.names), float(now_ms))
        np.minimum.at(oldest_ms, slot, time_ms - np.maximum(newest_ms[slot] - now_ms, 0))
        streams.known_ms[new], streams.shift_ms[new] = oldest_ms[slots[new]], 0
    was_skewed, known_ms = ~np.isnan(streams.skew_ms), streams.known_ms
    judged_ms = table.column(JUDGED_STEP_S)[slots] * 1000
    owner, old_shift_ms, last_ms = table.owner[slots], streams.shift_ms, streams.newest_ms
    unsettled, in_step = _classify(streams, owner, newest_ms[slots], judged_ms, now_ms)
    for field, name in zip(memory, _FIELDS, strict=True):
        field[slots] = getattr(streams, name)

    owners, skewed = tables[OWNERS], ~np.isnan(streams.skew_ms)
    table.column(ARRIVED_TICK)[slots] = owners.column(ARRIVED_TICK)[owner] = group[0].tick
    owners.column(UNSETTLED_MS)[owner[unsettled]] = now_ms
    tables[RACKS].column(UNSETTLED_MS)[table.group[slots[unsettled]]] = now_ms
    if table.kind == "gpu":
        owners.column(BEHIND_MS)[owner[streams.known_ms != now_ms]] = now_ms
    owners.column(SKEW_MS)[owner[was_skewed & in_step]] = np.nan
    owners.column(SKEW_MS)[owner[skewed]] = streams.skew_ms[skewed]
    owners.column(SKEWED_MS)[owner[skewed]] = now_ms
    if table.kind in PLANT_KINDS:  # A tray's BMC says nothing of its node's own clock.
        own = np.array([not table.places[each].node for each in slots.tolist()], bool)
        in_step, skewed = in_step & own, skewed & own
    owners.column(IN_STEP_MS)[owner[in_step]] = now_ms
    away = now_ms - known_ms > CURRENT_MS
    # A backlog may seem to have reached the present before it has.
    if (returning := away | (now_ms - owners.column(GAP_END_MS)[owner] <= CURRENT_MS)).any():
        set_back = _going_back(slot, time_ms, slots[returning], last_ms[returning])
        owners.column(SET_BACK_MS)[table.owner[set_back]] = now_ms
    closed = (in_step | skewed) & away
    owners.column(GAP_START_MS)[owner[closed]] = known_ms[closed]
    owners.column(GAP_END_MS)[owner[closed]] = now_ms
    if (moved := streams.shift_ms != old_shift_ms).any():
        spliced_ms = owners.column(SPLICED_MS)
        # A backlog from a fast clock looks present from its start, but then gains again.
        gains_again = unsettled & (old_shift_ms != 0)
        in_backlog = away | gains_again | (now_ms - spliced_ms[owner] <= CURRENT_MS)
        spliced_ms[owner[moved & in_backlog]] = now_ms
    return filled(memory[_FIELDS.index("shift_ms")], 0).astype(np.int64)


def _going_back(slot: Ints, time_ms: Floats, among: Ints, last_ms: Floats) -> Ints:
    """Which of these slots have times that go back, from `last_ms` or within the arrival."""
    own = np.isin(slot, among, kind="table")
    slot, time_ms = np.concatenate([among, slot[own]]), np.concatenate([last_ms, time_ms[own]])
    order = np.argsort(slot, kind="stable")
    slot, time_ms = slot[order], time_ms[order]
    goes_back: Bools = (np.diff(slot) == 0) & (np.diff(time_ms) < -_STEP_MS)
    return slot[1:][goes_back]


def _classify(
    streams: _Streams, owner: Ints, newest_ms: Floats, judged_ms: Floats, now_ms: int
) -> tuple[Bools, Bools]:
    """Takes an arrival, and says which streams have gained or slipped, and which are in step."""
    lead_ms, shift_ms = newest_ms - now_ms, streams.shift_ms
    change_ms = lead_ms - streams.lead_ms
    kept = (change_ms <= _GAIN_MS) & (change_ms >= -CURRENT_MS) & (newest_ms >= streams.newest_ms)
    paced = kept & (change_ms >= -_SLIP_MS)  # A backlog on a poor link falls further behind.
    steady = paced & (newest_ms > streams.newest_ms) & (now_ms - streams.lead_since_ms >= PACE_MS)
    if (gained := change_ms > _GAIN_MS).any():
        steady &= ~np.isin(owner, owner[gained])  # One that stops within a backlog only seems so.
    too_late = newest_ms + shift_ms <= np.fmax(streams.reached_ms, judged_ms - MAX_LAG_S * 1000)
    shift_ms = np.where((lead_ms + shift_ms > _AHEAD_MS) | (steady & too_late), -lead_ms, shift_ms)
    shift_ms[np.abs(lead_ms) <= _AHEAD_MS] = 0
    current = lead_ms + shift_ms >= -CURRENT_MS
    in_step = current & (shift_ms == 0)

    streams.newest_ms, streams.shift_ms = newest_ms, shift_ms
    streams.reached_ms = np.fmax(streams.reached_ms, newest_ms + shift_ms)
    streams.lead_ms = np.where(paced, streams.lead_ms, lead_ms)
    streams.lead_since_ms = np.where(paced, streams.lead_since_ms, now_ms)
    streams.skew_ms = np.where(~in_step & (current | steady), lead_ms, np.nan)
    streams.known_ms = np.where(current | steady, now_ms, streams.known_ms)
    return ~kept, in_step
