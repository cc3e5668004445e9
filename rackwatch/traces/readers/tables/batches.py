"""Some rows of a table, and the account of those that could not be read."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from rackwatch.core.arrays import Bools
from rackwatch.core.errors import InputError, LimitError
from rackwatch.traces.readers.base import Warn

# Of a strict table.
MAX_COLUMNS = 25_000
MAX_DEVICES = 200_000


@dataclass(frozen=True)
class Batch:
    """Some rows of a table, held as columns, with a way to say where each is in the file."""

    names: tuple[str, ...]
    columns: list[pa.Array]
    place: Callable[[int], str]  # Where a row is in the file, such as "line 12".
    grouping: str = ","  # What separates thousands in this file, if anything does.
    # What the tool printed between the rows, each with the number of rows before it.
    remarks: list[tuple[int, str]] = field(default_factory=list)

    def __len__(self) -> int:
        return len(self.columns[0])


class Losses:
    """The account of what could not be read in a table.

    It gives one warning for each cause or, if strict, an error.
    """

    def __init__(self, *, strict: bool = False) -> None:
        self.strict = strict
        self._counts: Counter[tuple[str, str]] = Counter()
        self._first: dict[tuple[str, str], str] = {}

    def limit(self, noun: str, count: int, most: int) -> None:
        """A strict table is a request's body, whose reading the service must hold in memory."""
        if self.strict and count > most:
            raise LimitError(f"the table has more than {most} {noun}, which is the limit; split it")

    def add(self, noun: str, cause: str, count: int, example: Callable[[], str]) -> None:
        """`example` gives the first one's place and text, which may be costly to find."""
        if count and (noun, cause) not in self._first:
            if self.strict:
                raise InputError(f"{example()}: {cause}")
            self._first[noun, cause] = example()
        if count:
            self._counts[noun, cause] += count

    def add_rows(self, noun: str, cause: str, batch: Batch, rows: Bools, column: int = 0) -> None:
        def example() -> str:
            row = int(np.argmax(rows))
            cell = batch.columns[column].slice(row, 1).cast(pa.string())[0].as_py() or ""
            return f"{batch.place(row)}, {cell.strip()[:60]!r} under {batch.names[column]!r}"

        self.add(noun, cause, int(np.count_nonzero(rows)), example)

    def messages(self) -> list[str]:
        return [
            f"skipped {count} {noun}{'s' * (count > 1)}: {cause}"
            f" ({'the first is ' * (count > 1)}{self._first[noun, cause]})"
            for (noun, cause), count in self._counts.items()
        ]


def once(warn: Warn) -> Warn:
    """A warning that every batch would repeat is given only the first time."""
    given: set[str] = set()

    def warn_once(text: str) -> None:
        if text not in given:
            given.add(text)
            warn(text)

    return warn_once
