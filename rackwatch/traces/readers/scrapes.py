"""Saved Prometheus scrapes, back to back: the time of each sample, and which lines are damaged."""

import re
from collections.abc import Iterable
from datetime import UTC, tzinfo

import numpy as np

from rackwatch.collectors.formats.log_lines import leading_time
from rackwatch.collectors.formats.prometheus import (
    LEAST_EPOCH_MS,
    NAME,
    NO_SAMPLE,
    Lines,
    Parser,
    epoch_ms,
)
from rackwatch.collectors.formats.series import Samples, Series
from rackwatch.core.arrays import Bools, Floats, Ints, extended
from rackwatch.core.times import LATEST_MS

_LOOKS_LIKE_SAMPLE = re.compile(rf"\s*{NAME}\{{")
# curl's meter ends no line, so with 2>&1 it lands in front of a sample.
_CURL_METER = re.compile(r".*(?:--:--:--|[0-9]:[0-9]{2}:[0-9]{2}) +[0-9.]+[kMG]?(?=[A-Za-z_#])")
_WORKLOAD_LABEL = re.compile(r"(?:exported_)?(?:pod|namespace|container|hpc_job|job_|err_).*")
_DAMAGED_LINES_KEPT = 5
_NEVER = -1


class Scrapes:
    """A reader of one scrape, or of many back to back, in as many pieces as the caller likes.

    A sample with no timestamp takes its scrape's: that of other samples, or of a line that holds
    only a date, or else `interval_ms` for each scrape before it.
    """

    def __init__(self, interval_ms: int = 30_000, zone: tzinfo = UTC) -> None:
        self._parser = Parser()
        self.series = self._parser.series  # With all their labels.
        self.line_count = 0
        self.unreadable: list[int] = []  # The numbers of the first few lines that are damaged.
        self._interval_ms, self._zone = interval_ms, zone
        self._repeats = _Repeats(self._parser)
        self._scrape_ms = 0
        self._timed_line = _NEVER  # The latest that gave a time.

    def feed(self, text_lines: Iterable[bytes]) -> Samples:
        lines = self._parser.read(text_lines)
        is_break = lines.series == NO_SAMPLE
        given_ms, damaged = self._read_others(lines)
        stamp_ms = epoch_ms(lines.stamps)
        is_stamped = (stamp_ms >= 0) & (stamp_ms <= LATEST_MS)
        given_ms = np.where(is_stamped, stamp_ms.round(), given_ms)
        is_unstamped = (lines.series != NO_SAMPLE) & np.isnan(stamp_ms)
        damaged += np.flatnonzero(~is_stamped & ~np.isnan(stamp_ms)).tolist()
        self.unreadable += [self.line_count + 1 + at for at in sorted(damaged)]
        del self.unreadable[_DAMAGED_LINES_KEPT:]

        time_ms = self._times_ms(lines.series, given_ms, is_unstamped, is_break)
        # Samples with no timestamp that came before any that had one take the next.
        waiting = np.flatnonzero(is_unstamped & (time_ms < LEAST_EPOCH_MS))
        if len(waiting) and len(stamped := np.flatnonzero(is_stamped)):
            waiting = waiting[waiting < stamped[-1]]
            time_ms[waiting] = time_ms[stamped[np.searchsorted(stamped, waiting)]]
        self.line_count += len(time_ms)
        return Samples(lines.series, time_ms, lines.values).take(is_stamped | is_unstamped)

    def _read_others(self, lines: Lines) -> tuple[Floats, list[int]]:
        """The time on each line that is only a date, and the places of the damaged lines.

        `lines` gains the samples that curl's meter hid.
        """
        dates_ms, damaged = np.full(len(lines.series), np.nan), []
        for at, line in lines.others.items():
            if meter := _CURL_METER.match(line):
                [lines.series[at]], [lines.values[at]], [lines.stamps[at]], _ = self._parser.read(
                    [line[meter.end() :].encode()]
                )
            elif _LOOKS_LIKE_SAMPLE.match(line):
                damaged.append(at)
            elif (dated := leading_time(line.lstrip("# "), self._zone)) and not dated[1]:
                dates_ms[at] = dated[0]
        return dates_ms, damaged

    def _times_ms(
        self, series: Ints, given_ms: Floats, is_unstamped: Bools, is_break: Bools
    ) -> Ints:
        """For each line, the latest time given, and an interval for each scrape begun since."""
        places = np.arange(len(series))
        timed = np.maximum.accumulate(np.where(np.isnan(given_ms), _NEVER, places))
        timed_line = np.where(timed == _NEVER, self._timed_line, self.line_count + timed)
        starts = self._repeats.starts(series, is_unstamped, is_break, self.line_count, timed_line)
        elapsed_ms = self._interval_ms * np.cumsum(starts)
        base_ms = np.where(timed == _NEVER, self._scrape_ms, (given_ms - elapsed_ms)[timed])
        time_ms: Ints = base_ms.astype(np.int64) + elapsed_ms
        if len(time_ms):
            self._scrape_ms, self._timed_line = int(time_ms[-1]), int(timed_line[-1])
        return time_ms


class _Repeats:
    """A finder of the lines at which a scrape starts, among samples that have no timestamps.

    A series that comes again starts one, even if its GPU has another pod by now. Pods that share a
    GPU are no repeat: their lines are in one run, with one name and no other line between them.
    """

    def __init__(self, parser: Parser) -> None:
        self._parser = parser
        self._names: dict[str, int] = {}
        self._lasting_sets: dict[frozenset[tuple[str, str]], int] = {}
        self._lasting: list[int] = []  # For each label set, a number that ignores its workload.
        self._subjects: dict[tuple[int, int], int] = {}  # By name and lasting labels.
        # For each series, and then for each subject:
        self._name, self._subject, self._series_line = np.empty((3, 0), np.int64)
        self._subject_line: Ints = np.empty(0, np.int64)
        self._last_name = _NEVER
        self._run_line = self._start_line = 0  # Where the latest run, and scrape, started.

    def starts(
        self, series: Ints, is_unstamped: Bools, is_break: Bools, first_line: int, timed_line: Ints
    ) -> Bools:
        """A repeat counts only if it and what it repeats are after the line that gave a time."""
        rows, is_break = np.flatnonzero(is_unstamped), is_break.copy()
        if len(rows):
            self._learn()
            names = self._name[series[rows]]
            is_break[rows] |= np.diff(names, prepend=self._last_name) != 0
            self._last_name = int(names[-1])
        breaks = np.append(self._run_line, first_line + np.flatnonzero(is_break))
        self._run_line = int(breaks[-1])

        series, line = series[rows], first_line + rows
        of_subject = _lines_before(self._subject[series], line, self._subject_line)
        is_one_run = of_subject >= breaks[np.cumsum(is_break)[rows]]
        repeated = np.where(is_one_run, _lines_before(series, line, self._series_line), of_subject)
        repeated = np.maximum.accumulate(np.where(repeated > timed_line[rows], repeated, _NEVER))
        starts = np.zeros(len(is_break), bool)
        while (at := repeated.searchsorted(self._start_line)) < len(rows):
            starts[rows[at]], self._start_line = True, int(line[at])
        return starts

    def _learn(self) -> None:
        parser, known, sets = self._parser, len(self._name), self._lasting_sets
        for labels in parser.label_sets[len(self._lasting) :]:
            lasting = frozenset(p for p in labels.items() if not _WORKLOAD_LABEL.fullmatch(p[0]))
            self._lasting.append(sets.setdefault(lasting, len(sets)))
        new: list[Series] = parser.series[known:]
        if not new:
            return
        names = [self._names.setdefault(each.name, len(self._names)) for each in new]
        keys = zip(names, (self._lasting[at] for at in parser.label_set_of[known:]), strict=True)
        subjects = [self._subjects.setdefault(key, len(self._subjects)) for key in keys]
        self._name, self._subject = extended(self._name, names), extended(self._subject, subjects)
        self._series_line = extended(self._series_line, [_NEVER] * len(new))
        self._subject_line = extended(self._subject_line, [_NEVER] * len(new))


def _lines_before(keys: Ints, lines: Ints, latest: Ints) -> Ints:
    """For each line, the last before it that has its key. `latest` carries that on, by key."""
    order = np.argsort(keys, kind="stable")
    keys, lines = keys[order], lines[order]
    is_first = np.diff(keys, prepend=_NEVER) != 0
    before = np.empty_like(lines)
    before[order] = np.where(is_first, latest[keys], np.roll(lines, 1))
    np.maximum.at(latest, keys, lines)
    return before
