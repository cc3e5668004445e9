"""Keeps count of what each rule has judged, since not judged is not healthy."""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import cast

import numpy as np

from rackwatch.core.arrays import Ints
from rackwatch.core.catalogue import CATALOGUE
from rackwatch.core.coverage import MAX_UNEXPLAINED, Coverage
from rackwatch.core.devices import DeviceKind
from rackwatch.core.records import Event
from rackwatch.models.engine.clocks import ARRIVED_TICK
from rackwatch.models.engine.scopes import Scopes
from rackwatch.models.engine.state import State
from rackwatch.models.engine.table import Table
from rackwatch.models.engine.window import Window
from rackwatch.models.rule import Condition

LATELY_TICKS = 900  # Three of the slowest scrapes.

_SEEN = "seen by "  # With a rule's name: the tick at which it last judged a device.
_KERNEL_SOURCE = "/kmsg"
_LINE_KEPT_MS = 86_400_000
_MAX_LINE_LENGTH = 300


def note_judged(
    window: Window, rule: str, conditions: Sequence[Condition], tick: int, scopes: Scopes
) -> None:
    seen = window.table.column(_SEEN + rule)[window.at]
    if not conditions or (lately := seen > tick - LATELY_TICKS / 3).all():
        return  # Most calls would change nothing.
    known = np.zeros(window.shape, bool)
    for condition in conditions:
        known |= condition.known
    if np.count_nonzero(known & ~lately):
        note_seen(window.table, window.slots[known.any(axis=0)], rule, tick, scopes)


def note_seen(table: Table, slots: Ints, rule: str, tick: int, scopes: Scopes) -> None:
    table.column(_SEEN + rule)[slots[scopes.is_on(rule)[table.scope[slots]]]] = tick


def note_metrics(state: State, window: Window) -> None:
    known = window.metrics.intersection(CATALOGUE.get(cast(DeviceKind, window.kind), ()))
    state.metric_ticks.setdefault(window.kind, {}).update(dict.fromkeys(known, state.ticks))


def note_metric(state: State, kind: str, metric: str) -> None:
    """For one that a site's rule has found, by the name and labels that the rule gives it."""
    state.metric_ticks.setdefault(kind, {})[metric] = state.ticks


def note_unexplained(state: State, event: Event) -> None:
    """Lines that differ only in their numbers and their nodes are one, and the latest is kept."""
    event = replace(event, text=event.text[:_MAX_LINE_LENGTH])
    shape = re.sub(r"(0x)?[0-9a-f]*[0-9][0-9a-f]*", "", event.text)
    if before := state.unexplained.pop(shape, None):
        event = replace(event, count=min(event.count + before.count, 2**32 - 1))
    state.unexplained[shape] = event
    if len(state.unexplained) > MAX_UNEXPLAINED:
        del state.unexplained[next(iter(state.unexplained))]


def coverage(state: State) -> Coverage:
    """A replay has no ticks, so there everything is recent."""
    devices, judged, kernel_logs = {}, {}, 0
    for kind, table in state.tables.items():
        here = ~(state.ticks - table.column(ARRIVED_TICK) > LATELY_TICKS)
        if here.any():
            devices[kind] = int(here.sum())
        for name, seen in table.memory.items():
            if name.startswith(_SEEN) and here.any():
                count = int((state.ticks - seen <= LATELY_TICKS).sum())
                judged[f"{name.removeprefix(_SEEN)} {kind}"] = count
        if kind == "source":
            sources = zip(table.names, here, strict=True)
            kernel_logs = sum(name.endswith(_KERNEL_SOURCE) for name, now in sources if now)
    since_ms = state.tick_s * 1000 - _LINE_KEPT_MS
    lines = [line for line in state.unexplained.values() if line.time_ms >= since_ms]
    metrics = frozenset(
        f"{kind} {metric}"
        for kind, ticks in state.metric_ticks.items()
        for metric, tick in ticks.items()
        if state.ticks - tick <= LATELY_TICKS
    )
    return Coverage(devices, judged, metrics, kernel_logs, lines)
