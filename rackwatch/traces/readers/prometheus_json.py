"""The JSON that Prometheus's `query` and `query_range` return, read one series at a time."""

import json
import re
from collections.abc import Iterator
from typing import Any

import numpy as np

from rackwatch.collectors.formats.series import UNNAMED, Samples, Series
from rackwatch.core.errors import InputError, LimitError
from rackwatch.core.times import LATEST_MS
from rackwatch.traces.readers.base import Warn

MAX_SERIES_CHARACTERS = 2**26

# Looking for the series, not the reply around them, also serves for what jq and promtool print.
_START = re.compile(
    r'\{\s*"(?:metric|values?)"\s*:|"error"\s*:\s*"(?P<error>(?:[^"\\]|\\.)*)"'
    r'|"warnings"\s*:\s*(?P<warnings>\[)|(?P<partial>"isPartial"\s*:\s*true)'
)
_OVERLAP = 4096  # Text kept between pieces, for a start that straddles two of them.
_MAX_WARNINGS = 10
_MAX_WARNING_CHARACTERS = 300


class Caveats:
    """What a server said against its own replies: each thing once, and only the first few."""

    def __init__(self, warn: Warn) -> None:
        self._warn = warn
        self._told: set[str] = set()

    def note(self, reply: dict[str, Any]) -> None:
        """Thanos and Prometheus list `warnings`; VictoriaMetrics sets `isPartial`."""
        if reply.get("isPartial") is True:
            self._tell("the reply is partial, so some nodes or times may be missing")
        listed = reply.get("warnings")
        for each in listed if isinstance(listed, list) else ():
            said = str(each)[:_MAX_WARNING_CHARACTERS]
            # So Prometheus says that it does not ask a `remote_read`, such as ours, for its names.
            if said != "not implemented":
                self._tell(f"the reply may be partial, as the server warned: {said!r}")

    def _tell(self, text: str) -> None:
        if text not in self._told and len(self._told) <= _MAX_WARNINGS:
            self._told.add(text)
            self._warn(text if len(self._told) <= _MAX_WARNINGS else "there were more warnings")


class QueryReply:
    """A parser of the JSON that Prometheus's `query` and `query_range` return.

    Feed it the text in pieces of any size.
    """

    def __init__(self, caveats: Caveats) -> None:
        self._caveats = caveats
        self.series: list[Series] = []
        self.cut_short = False  # The text so far ends inside a series.
        self._text = ""
        self._offset = 0
        self._decoder = json.JSONDecoder()

    def feed(self, piece: str) -> Iterator[Samples]:
        text, end = self._text + piece, 0
        self.cut_short = False
        while start := _START.search(text, end):
            if start["error"] is not None:
                raise InputError(f"this is Prometheus's refusal of a query: {start['error']}")
            if start["partial"]:
                self._caveats.note({"isPartial": True})
                end = start.end()
                continue
            entry, end = self._decode(text, start.start("warnings" if start["warnings"] else 0))
            if self.cut_short:
                end = start.start()
                break
            if start["warnings"]:
                self._caveats.note({"warnings": entry})
            else:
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
