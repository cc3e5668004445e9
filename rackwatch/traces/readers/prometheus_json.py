"""The JSON that Prometheus's `query` and `query_range` return, read one series at a time."""

import json
import re
from collections.abc import Iterator
from typing import Any

import numpy as np

from rackwatch.collectors.formats.series import UNNAMED, Samples, Series
from rackwatch.core.errors import InputError, LimitError
from rackwatch.core.times import LATEST_MS

MAX_SERIES_CHARACTERS = 2**26

# Looking for the series, not the reply around them, also serves for what jq and promtool print.
_START = re.compile(r'\{\s*"(?:metric|values?)"\s*:|"error"\s*:\s*"((?:[^"\\]|\\.)*)"')
_OVERLAP = 4096  # Text kept between pieces, for a start that straddles two of them.


class QueryReply:
    """A parser of the JSON that Prometheus's `query` and `query_range` return.

    Feed it the text in pieces of any size.
    """

    def __init__(self) -> None:
        self.series: list[Series] = []
        self.cut_short = False  # The text so far ends inside a series.
        self._text = ""
        self._offset = 0
        self._decoder = json.JSONDecoder()

    def feed(self, piece: str) -> Iterator[Samples]:
        text, end = self._text + piece, 0
        self.cut_short = False
        while start := _START.search(text, end):
            if start[1] is not None:
                raise InputError(f"this is Prometheus's refusal of a query: {start[1]}")
            entry, end = self._decode(text, start.start())
            if self.cut_short:
                break
            yield self._samples(entry)
        else:
            end = max(end, len(text) - _OVERLAP)
        self._text, self._offset = text[end:], self._offset + end

    def _decode(self, text: str, start: int) -> tuple[Any, int]:
        try:
            return self._decoder.raw_decode(text, start)
        except RecursionError:
            raise InputError(f"character {self._offset + start}: nested too deeply") from None
        except json.JSONDecodeError as error:
            rest = text[error.pos :].rstrip()
            if not error.msg.startswith("Unterminated") and len(rest) > len("\\u0000"):
                place = f"character {self._offset + error.pos}"
                raise InputError(f"{place}: the JSON is damaged: {error.msg}") from None
        if len(text) - start > MAX_SERIES_CHARACTERS:
            raise LimitError(
                f"one series is over {MAX_SERIES_CHARACTERS} characters; query a shorter range"
            )
        self.cut_short = True
        return None, start

    def _samples(self, entry: dict[str, Any]) -> Samples:
        place = f"series {len(self.series) + 1}"
        try:
            given = entry.get("metric", {})
            labels = {label: str(value) for label, value in given.items() if value is not None}
            points = [entry["value"]] if "value" in entry else entry.get("values") or []
            seconds, values = np.array(points, np.float64).reshape(len(points), 2).T
        except (AttributeError, TypeError, ValueError):
            raise InputError(f"{place}: expected labels and [time, value] pairs") from None
        time_ms = np.round(seconds * 1000)
        if not ((time_ms >= 0) & (time_ms <= LATEST_MS)).all():
            raise InputError(f"{place}: its times are not seconds since 1970")
        self.series.append(Series(labels.pop("__name__", "") or UNNAMED, labels))
        return Samples(np.full(len(values), len(self.series) - 1), time_ms.astype(np.int64), values)
