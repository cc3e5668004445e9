"""The JSON lines of VictoriaMetrics' `/api/v1/export`."""

import json
import re
from collections.abc import Iterator
from typing import Any, BinaryIO

import numpy as np

from rackwatch.collectors.formats.prometheus import epoch_ms
from rackwatch.collectors.formats.series import UNNAMED, Samples, Series
from rackwatch.core.errors import InputError, LimitError
from rackwatch.core.times import LATEST_MS
from rackwatch.traces.readers.base import Warn
from rackwatch.traces.readers.labelled import warn_of_lines
from rackwatch.traces.readers.prometheus_json import MAX_SERIES_CHARACTERS

# A query's reply has pairs where an export has bare values.
EXPORT = re.compile(
    r'\{\s*"metric"\s*:\s*\{(?:[^"}]++|"(?:[^"\\]++|\\.)*+")*+\}\s*,\s*'
    r'"(?:values"\s*:\s*\[\s*[^\s\[\]]|timestamps")'
    r'|^\s*\{\s*"(?:values"\s*:\s*\[[^][]*+\]\s*,\s*")?timestamps"\s*:\s*\[[^][]*+\]\s*,\s*'
    r'"(?:values"\s*:\s*\[[^][]*+\]\s*,\s*")?metric"\s*:\s*\{'
)


class Export:
    """A parser of an export, in which each line has some of one series' samples."""

    def __init__(self) -> None:
        self.series: list[Series] = []
        self._numbers: dict[frozenset[tuple[str, str]], int] = {}

    def samples(self, stream: BinaryIO, warn: Warn) -> Iterator[Samples]:
        damaged: list[int] = []
        lines = iter(lambda: stream.readline(MAX_SERIES_CHARACTERS), b"")
        for number, line in enumerate(lines, 1):
            if len(line) == MAX_SERIES_CHARACTERS:
                raise LimitError(f"line {number} is too long; export with max_rows_per_line=100000")
            if not line.strip():
                continue
            try:
                samples = self._read(json.loads(line.decode(errors="replace")))
            except (
                ValueError,
                TypeError,
                LookupError,
                AttributeError,
                ArithmeticError,
                RecursionError,
            ):
                damaged = [*damaged[:1], number]
            else:
                yield samples
        problem = "it is not one JSON object with `metric`, `values` and as many `timestamps`"
        if damaged and not self.series:
            raise InputError(f"line {damaged[0]}: {problem}; `jq -c .` puts each on one line")
        warn_of_lines(damaged, problem, warn)

    def _read(self, entry: dict[str, Any]) -> Samples:
        labels = {label: str(v) for label, v in entry["metric"].items() if v is not None}
        values = np.array(entry["values"], np.float64)  # Null, which marks a series' end, is NaN.
        time_ms = np.array(entry["timestamps"], np.float64)
        if values.ndim != 1 or values.shape != time_ms.shape:
            raise ValueError("values and timestamps do not pair up")
        if len(time_ms) and epoch_ms(time_ms[0]) != time_ms[0]:  # A script has made them seconds.
            time_ms = np.round(time_ms * 1000)
        if not ((time_ms >= 0) & (time_ms <= LATEST_MS)).all():
            raise ValueError("the times are not milliseconds since 1970")
        number = self._numbers.setdefault(frozenset(labels.items()), len(self.series))
        if number == len(self.series):
            self.series.append(Series(labels.pop("__name__", "") or UNNAMED, labels))
        given = ~np.isnan(values)
        return Samples(np.full(given.sum(), number), time_ms[given].astype(np.int64), values[given])
