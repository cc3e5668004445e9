"""Hysteresis: turns a condition's grids into findings that open late and clear late.

Only devices with something wrong reach the loop here, so healthy samples cost no Python.
"""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from rackwatch.core.findings import Finding, with_advice
from rackwatch.core.times import in_utc, to_iso
from rackwatch.models.engine.window import Window
from rackwatch.models.rule import Condition, HoldSettings

REASSERT_S = 300


@dataclass(slots=True)
class Episode:
    """A run of bad readings on one device."""

    since_s: int
    bad_s: int  # The last bad reading.
    read_s: int  # The last reading of any sort.
    held_s: float = 0
    calm_s: float = 0
    asserted_s: int | None = None

    def worsen(self, now_s: int, for_s: float, reassert_s: float) -> bool:
        """Takes a bad reading, and says whether to assert the finding."""
        # No gap counts for more than half, so it takes three readings however slow the source.
        self.held_s += min(max(0, now_s - self.bad_s), for_s / 2)
        self.bad_s = self.read_s = now_s
        self.calm_s = 0
        due = self.asserted_s is None or now_s - self.asserted_s >= reassert_s
        if due and (self.held_s >= for_s or self.asserted_s is not None):
            self.asserted_s = now_s
            return True
        return False

    def ease(self, now_s: int, recovered: bool, flicker_s: float, clear_s: float) -> bool:
        """Takes a reading that is not bad, and says whether the episode is over."""
        gap_s, self.read_s = max(0, now_s - self.read_s), now_s
        if self.asserted_s is not None and not recovered:
            self.calm_s = 0
            return False
        needed_s = flicker_s if self.asserted_s is None else clear_s
        self.calm_s += min(gap_s, needed_s / 2)
        return self.calm_s >= needed_s


def follow(
    rule: str,
    condition: Condition,
    window: Window,
    episodes: dict[int, Episode],
    settings_of: Callable[[int], HoldSettings],
) -> Iterator[Finding]:
    """Brings `episodes`, which are by slot, up to the end of the window."""
    if not episodes and not np.count_nonzero(condition.bad):
        return
    troubled = np.zeros(len(window.table.names), bool)
    troubled[list(episodes)] = True
    troubled = troubled[window.at] | condition.bad.any(axis=0)
    for column in np.flatnonzero(troubled).tolist():
        settings = settings_of(int(window.slots[column]))
        for row, episode, interval_s in _turns(condition, window, column, episodes, settings):
            yield _finding(rule, condition, window, (row, column), episode, interval_s, settings)


def _turns(
    condition: Condition,
    window: Window,
    column: int,
    episodes: dict[int, Episode],
    settings: HoldSettings,
) -> Iterator[tuple[int, Episode | None, int]]:
    """The rows at which one device's finding is asserted, or cleared (no episode)."""
    slot = int(window.slots[column])
    if settings.mode == "off":
        if (dropped := episodes.pop(slot, None)) and dropped.asserted_s is not None:
            yield 0, None, 0
        return
    rows = np.flatnonzero(condition.known[:, column])
    bad = condition.bad[rows, column]
    recovered = ~bad if condition.recovered is None else condition.recovered[rows, column]
    reassert_s = 0 if condition.until_renewed else REASSERT_S
    waits_s = np.full(len(rows), settings.for_s)
    if condition.plain is not None:
        waits_s[condition.plain[rows, column]] = 0
    episode = episodes.get(slot)
    readings = (each.tolist() for each in (rows, window.steps_s[rows], bad, recovered, waits_s))
    for row, now_s, is_bad, is_recovered, for_s in zip(*readings, strict=True):
        if is_bad:
            episode = episodes[slot] = episode or Episode(now_s, now_s, now_s)
            interval_s = now_s - episode.read_s
            if episode.worsen(now_s, for_s, reassert_s):
                yield row, episode, interval_s
        elif episode and episode.ease(now_s, is_recovered, condition.flicker_s, settings.clear_s):
            if episode.asserted_s is not None:
                yield row, None, 0
            del episodes[slot]
            episode = None


def _finding(
    rule: str,
    condition: Condition,
    window: Window,
    cell: tuple[int, int],
    episode: Episode | None,
    interval_s: int,
    settings: HoldSettings,
) -> Finding:
    slot = window.slots[cell[1]]
    device = window.table.names[slot]
    summary = ""
    evidence: dict[str, float | str] = {}
    if episode:
        numbers = {
            name: tidy(np.broadcast_to(grid, window.shape)[cell])
            for name, grid in condition.evidence.items()
        }
        known = {name: number for name, number in numbers.items() if np.isfinite(number)}
        remarks = (
            remark.format(**known)
            for remark in condition.remarks
            if set(re.findall(r"{(\w+)", remark)) <= known.keys()
        )
        words = {name: texts[grid[cell]] for name, (grid, texts) in condition.words.items()}
        # A summary is read long after it is written, so it gives a time and not an age.
        quiet_since = in_utc(round(window.steps_s[cell[0]] - known.get("quiet_s", 0)) * 1000)
        seen = condition.summary.format(device=device, quiet_since=quiet_since, **numbers, **words)
        summary = with_advice(", ".join([seen, *remarks]), condition.advice)
        evidence.update(known, **words)
        evidence["since"] = to_iso(episode.since_s * 1000)
    return Finding(
        at_ms=int(window.steps_s[cell[0]]) * 1000,
        rule=rule,
        signal=condition.signal,
        target=device,
        place=window.table.places[slot],
        kind=condition.kind,
        severity=settings.severity or condition.severity,
        summary=summary,
        evidence=evidence,
        firing=episode is not None,
        interval_s=interval_s,
        until_renewed=condition.until_renewed,
        rung=condition.rung,
        shadow=settings.mode == "shadow",
        drains=settings.drains,
    )


def tidy(number: float) -> float:
    """A whole number prints as one, and the rest keep a hundredth, or three figures if small."""
    rounded = round(float(number), 2) if abs(number) >= 1 else float(f"{number:.3g}")
    return int(rounded) if rounded.is_integer() else rounded
