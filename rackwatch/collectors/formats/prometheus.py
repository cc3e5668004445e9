"""Prometheus text exposition and OpenMetrics."""

import re
from collections.abc import Iterable
from datetime import UTC, tzinfo

import numpy as np

from rackwatch.collectors.formats.log_lines import leading_time
from rackwatch.collectors.formats.series import UNNAMED, Samples, Series
from rackwatch.core.times import LATEST_MS

_NAME = r"[A-Za-z_:][\w:]*"
_SERIES_NAME = re.compile(rf"\s*({_NAME})?\s*(?:\{{(.*)\}})?\s*", re.DOTALL)
_LABEL = re.compile(r'"?([\w.\-/]+)"?\s*=\s*(?:"((?:[^"\\]|\\.)*)"|([^",]*))')
_QUOTED_NAME = re.compile(r'\s*"([^"]+)"\s*(?:,|$)')
_ESCAPE = re.compile(r"\\(.)")

_NUMBER = r"[-+]?(?:[0-9]++\.?[0-9]*+|\.[0-9]+)(?:[eE][-+]?[0-9]+)?"
_READING = rf"({_NUMBER}|[-+]?(?i:inf|nan))(?:[ \t]+({_NUMBER}))?(?:[ \t]+#.*)?\s*"
_LABELS = r'\{(?:[^"}]++|"(?:[^"\\]++|\\.)*+")*+\}'
SAMPLE = re.compile(rf"\s*+((?:{_NAME})?[ \t]*+{_LABELS}|{_NAME}(?=[ \t]))[ \t]*{_READING}")
_LOOKS_LIKE_SAMPLE = re.compile(rf"\s*{_NAME}\{{")
# curl's meter ends no line, so with 2>&1 it lands in front of a sample.
_CURL_METER = re.compile(r".*(?:--:--:--|[0-9]:[0-9]{2}:[0-9]{2}) +[0-9.]+[kMG]?(?=[A-Za-z_#])")
_WORKLOAD_LABEL = re.compile(r"(?:exported_)?(?:pod|namespace|container|hpc_job|job_|err_).*")
_LEAST_EPOCH_MS = 1e11  # As seconds this is the year 5138, and as milliseconds 1973.


def parse_series_name(text: str) -> tuple[str, dict[str, str]] | None:
    """Splits `name{label="value"}`, either half of which may be missing; None for other text.

    Labels that someone has elided with `...` are passed over.
    """
    match = _SERIES_NAME.fullmatch(text)
    if not match or match.lastindex is None:
        return None
    body = match[2] or ""
    labels = {
        label: _ESCAPE.sub(lambda m: "\n" if m[1] == "n" else m[1], quoted) or bare.strip()
        for label, quoted, bare in _LABEL.findall(body)
    }
    quoted_name = _QUOTED_NAME.match(body)
    name = labels.pop("__name__", quoted_name[1] if quoted_name else "")
    return match[1] or name, labels


def epoch_ms(stamp: float) -> float:
    """Prometheus writes milliseconds and OpenMetrics seconds; only the size tells them apart."""
    return stamp if stamp >= _LEAST_EPOCH_MS else stamp * 1000


class Exposition:
    """A parser of Prometheus text exposition and OpenMetrics.

    It reads one scrape, or many back to back, in as many pieces as the caller likes.

    A sample with no timestamp takes its scrape's: that of other samples, or of a line that holds
    only a date, or else `start_ms` plus `interval_ms` for each scrape before it.
    """

    def __init__(self, start_ms: int = 0, interval_ms: int = 30_000, zone: tzinfo = UTC) -> None:
        self.series: list[Series] = []  # With all their labels.
        self.line_count = 0
        self.unreadable: list[int] = []  # The numbers of the first few lines that are damaged.
        self._interval_ms, self._zone = interval_ms, zone
        self._scrape_ms = start_ms
        self._numbers: dict[str, int] = {}
        self._subjects: list[int] = []  # For each series, a number that ignores its workload.
        self._subject_numbers: dict[object, int] = {}
        self._series_in_scrape: set[int] = set()
        self._subjects_in_scrape: dict[int, int] = {}
        self._run = 0  # Counts the runs of lines with one name.
        self._name = ""

    def feed(self, lines: Iterable[str]) -> Samples:
        numbers: list[int] = []
        times_ms: list[int] = []
        values: list[str] = []
        waiting: list[int] = []  # Samples with no timestamp that came before any that had one.
        for line in lines:
            self.line_count += 1
            match = SAMPLE.fullmatch(line) or self._other_line(line)
            if not match:
                continue
            text, value, stamp = match.groups()
            number = self._numbers.get(text)
            if number is None:
                number = self._add(text)
            if stamp:
                time_ms = epoch_ms(float(stamp))
                if not 0 <= time_ms <= LATEST_MS:
                    self._note_damage()
                    continue
                self._start_scrape(round(time_ms))
                for position in waiting:
                    times_ms[position] = self._scrape_ms
                waiting.clear()
            else:
                self._follow_scrapes(number)
                if self._scrape_ms < _LEAST_EPOCH_MS:
                    waiting.append(len(values))
            numbers.append(number)
            times_ms.append(self._scrape_ms)
            values.append(value)
        return Samples(
            np.array(numbers, np.int64), np.array(times_ms, np.int64), np.array(values, np.float64)
        )

    def _other_line(self, line: str) -> re.Match[str] | None:
        self._run += 1
        if meter := _CURL_METER.match(line):
            return SAMPLE.fullmatch(line, meter.end())
        if _LOOKS_LIKE_SAMPLE.match(line):
            self._note_damage()
        elif (dated := leading_time(line.lstrip("# "), self._zone)) and not dated[1]:
            self._start_scrape(dated[0])
        return None

    def _note_damage(self) -> None:
        if len(self.unreadable) < 5:
            self.unreadable.append(self.line_count)

    def _add(self, text: str) -> int:
        name, labels = parse_series_name(text) or (text, {})
        series = Series(name or UNNAMED, labels)
        lasting = (pair for pair in series.labels.items() if not _WORKLOAD_LABEL.fullmatch(pair[0]))
        subject = series.name, frozenset(lasting)
        self._subjects.append(self._subject_numbers.setdefault(subject, len(self._subject_numbers)))
        self.series.append(series)
        return self._numbers.setdefault(text, len(self._numbers))

    def _follow_scrapes(self, number: int) -> None:
        """A series that comes again starts a scrape, even if its GPU has another pod by now.

        Pods that share a GPU are no repeat: their lines are in one run.
        """
        if self.series[number].name != self._name:
            self._name = self.series[number].name
            self._run += 1
        subject = self._subjects[number]
        earlier_run = self._subjects_in_scrape.get(subject, self._run)
        if number in self._series_in_scrape or earlier_run != self._run:
            self._start_scrape(self._scrape_ms + self._interval_ms)
        self._series_in_scrape.add(number)
        self._subjects_in_scrape[subject] = self._run

    def _start_scrape(self, time_ms: int) -> None:
        self._scrape_ms = time_ms
        self._series_in_scrape.clear()
        self._subjects_in_scrape.clear()
