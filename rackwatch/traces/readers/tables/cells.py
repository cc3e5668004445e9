"""Numbers out of cells such as `71.5 W`, `12,5`, `0x48`, `P0`, `Not Active` and `[N/A]`."""

import re
import unicodedata
from contextlib import suppress
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rackwatch.core.arrays import Bools, Floats, Ints
from rackwatch.traces.readers.tables.units import Unit, unit

FAULT_CODES = {
    "unknown error": "gpu.read_error",
    "err!": "gpu.read_error",
    "system is not in ready state": "gpu.read_error",
    "gpu is lost": "gpu.lost",
    "gpu requires reset": "gpu.reset_required",
    "gpu requires restart": "gpu.reset_required",
}
# Our own export puts an apostrophe before text that a spreadsheet would run as a formula.
_GUARD = re.compile(r"^'(?=['=+\-@\t\r])")
_MISSING = re.compile(
    r"|[-–—?]+|n/?a|[-+]?nan|null|nil|none|undefined|no data|not supported|not available"
    r"|\[[a-z /]+\]|#[a-z/0]+[!?]?"
)
_WORDS = {
    **dict.fromkeys(("no", "false", "off", "not active", "inactive", "disabled"), 0),
    **dict.fromkeys(("yes", "true", "on", "active", "enabled"), 1),
    **{f"p{state}": state for state in range(16)},
}
# nvidia-smi prints the names of these NVML enumerations.
_WORDS_BY_METRIC = {
    "recovery_action": {
        "none": 0,
        **dict.fromkeys(("reset", "gpu reset", "gpu reset required"), 1),
        **dict.fromkeys(("reboot", "node reboot", "node reboot required"), 2),
        "drain p2p": 3,
        "drain and reset": 4,
        "recover imex domain": 5,
        "bus reset": 6,
        "system reboot": 7,
    },
    "fabric_state": {"not started": 1, "in progress": 2, "completed": 3},
    "fabric_status": {"success": 0, "nvml_success": 0, "timeout": 10, "insufficient resources": 23},
    "fabric_health_summary": {"healthy": 1, "unhealthy": 2, "limited capacity": 3},
    "leak": {"ok": 0, "dry": 0, "normal": 0, "wet": 1, "leak": 1},
}
# A fabric's status is any of NVML's errors, save those that say only that it cannot be read.
_NVML_ERROR = re.compile(r"(?!.*(?:permission|deprecated|supported|lost|requires))[a-z][a-z_ ]+")
_UNKNOWN_NVML_ERROR = 999
_NUMBER = r"[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?"
_QUANTITY = rf"^\s*'?(?P<number>{_NUMBER})\s*(?P<suffix>[^\d\s.,].*?|)\s*$"
# Grafana shortens large numbers that have no unit.
_MULTIPLES = {"": 1, "x": 1, "K": 1e3, "Mil": 1e6, "Bil": 1e9, "Tri": 1e12}


def tidy(text: str | None) -> str:
    text = (text or "").strip()
    if len(text) > 1 and text[0] == text[-1] == '"':
        text = text[1:-1].strip()
    return _GUARD.sub("", text)


def is_missing(text: str) -> bool:
    return bool(_MISSING.fullmatch(text.lower())) or text.lower() in FAULT_CODES


def word_value(metric: str, word: str) -> float | None:
    """The number that a word in lower case stands for, as a reading of this metric."""
    value = _WORDS_BY_METRIC.get(metric, {}).get(word, _WORDS.get(word))
    if value is None and metric == "fabric_status" and not _MISSING.fullmatch(word):
        return _UNKNOWN_NVML_ERROR if _NVML_ERROR.fullmatch(word) else None
    return value


def distinct(cells: pa.Array) -> tuple[pa.Array, Ints]:
    """The different texts, and each cell's place among them. Telemetry repeats itself."""
    encoded = pc.fill_null(cells.cast(pa.string()), "").dictionary_encode()
    return encoded.dictionary, encoded.indices.to_numpy().astype(np.int64)


def floats(numbers: pa.Array) -> Floats:
    values: Floats = numbers.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
    return values


def is_numeric(cells: pa.Array) -> bool:
    kinds = pa.types.is_integer, pa.types.is_floating, pa.types.is_boolean, pa.types.is_decimal
    return any(is_kind(cells.type) for is_kind in kinds)


def _with_decimal_points(texts: pa.Array, grouping: str) -> pa.Array:
    """Only a form such as 1,410 depends on the file's habit, which `grouping` gives."""
    texts = pc.replace_substring(texts, "−", "-")
    for mark in ",.":
        count = "+" if mark == grouping else "{2,}"
        grouped = rf"^\s*-?[1-9]\d?\d?(?:(?:[{mark}]\d\d\d){count}(?:\D|$)|[{mark}]\d\d\d[.,])"
        if pc.any(matches := pc.match_substring_regex(texts, grouped)).as_py():
            texts = pc.if_else(matches, pc.replace_substring(texts, mark, ""), texts)
    texts = pc.replace_substring_regex(texts, "\\b[ '\u202f\u2019](\\d\\d\\d)\\b", r"\1")
    return pc.replace_substring(texts, ",", ".")


@dataclass(slots=True)
class Numbers:
    """The values in a column's cells, and which cells were unreadable or showed a fault."""

    values: Floats
    unreadable: Bools | None = None
    faults: dict[str, Bools] = field(default_factory=dict)  # The rows, by event code.


class NumberReader:
    """A reader of one column's numbers, batch after batch, always into the same unit."""

    def __init__(
        self, metric: str | None, stated: Unit | None, wanted: Unit | None, scale: float = 1
    ) -> None:
        """`stated` is the header's unit; where there is none, bare numbers take `scale`."""
        self._metric = metric
        self._known = metric is not None
        self._is_text: bool | None = None  # The first cells of an unknown column decide.
        self._stated, self._wanted, self._scale = stated, wanted, scale

    def read(self, cells: pa.Array, grouping: str) -> Numbers:
        if is_numeric(cells) or pa.types.is_null(cells.type):
            return Numbers(self._converted(floats(cells)))
        texts, index = distinct(cells)
        values = self._quantities(texts, grouping)
        unreadable = np.zeros(len(texts), bool)
        faults: dict[str, Bools] = {}
        odd = np.flatnonzero(np.isnan(values))
        if self._is_text:  # Only a fault matters, and there may be a new text on every row.
            odd = pc.indices_nonzero(pc.match_substring_regex(texts, r"\[|ERR!")).to_numpy()
        for at, text in zip(odd.tolist(), texts.take(odd).to_pylist(), strict=True):
            word = " ".join(unicodedata.normalize("NFKC", tidy(text)).lower().split())
            if self._metric and (value := word_value(self._metric, word)) is not None:
                values[at] = value
            elif code := FAULT_CODES.get(word.strip("[]")):
                faults.setdefault(code, np.zeros(len(texts), bool))[at] = True
            elif re.fullmatch(rf"0x[0-9a-f]{{1,16}}|[-+]?inf(inity)?|{_NUMBER}", word):
                number = int(word, 16) if word.startswith("0x") else word
                values[at] = self._converted(np.array([float(number)]))[0]
            else:
                unreadable[at] = not is_missing(word)
        fault_rows = {code: found[index] for code, found in faults.items()}
        if (
            not self._known
            and self._is_text is None
            and (odd.size < len(texts) or unreadable.any())
        ):
            self._is_text = bool(unreadable[index].sum() > np.isfinite(values)[index].sum())
        if self._is_text:
            return Numbers(np.full(len(index), np.nan), None, fault_rows)
        return Numbers(values[index], unreadable[index] if unreadable.any() else None, fault_rows)

    def _quantities(self, texts: pa.Array, grouping: str) -> Floats:
        # Most often every cell is a plain number, and they all have the same unit.
        texts = pc.ascii_trim_whitespace(texts)
        suffix = texts[0].as_py().lstrip("+-.0123456789") if len(texts) else ""
        if grouping != "." and unit(suffix) and pc.all(pc.ends_with(texts, suffix)).as_py():
            with suppress(pa.ArrowInvalid):
                numbers = floats(pc.utf8_slice_codeunits(texts, 0, -len(suffix)))
                return self._in_wanted_unit(numbers, suffix.strip()).copy()
        parts = pc.extract_regex(_with_decimal_points(texts, grouping), _QUANTITY)
        numbers, suffixes = parts.flatten()
        values = floats(numbers).copy()
        suffixes, which = distinct(suffixes)
        for at, suffix in enumerate(suffixes.to_pylist()):
            rows = which == at
            values[rows] = self._in_wanted_unit(values[rows], suffix.strip())
        return values

    def _in_wanted_unit(self, values: Floats, suffix: str) -> Floats:
        if suffix in _MULTIPLES:
            return self._converted(values * _MULTIPLES[suffix])
        given = unit(suffix)
        if not self._known:
            self._wanted = self._wanted or given
        if given and self._wanted and given.quantity == self._wanted.quantity:
            return given.convert(values, self._wanted)
        if not self._known and re.fullmatch(r"(?i)m?[va]|rpm|g", suffix):
            return values
        return np.full(len(values), np.nan)

    def _converted(self, values: Floats) -> Floats:
        with np.errstate(over="ignore"):  # Infinity is out of every metric's bounds.
            if self._stated and self._wanted:
                return self._stated.convert(values, self._wanted)
            return values if self._scale == 1 else values * self._scale
