"""Slurm's host-list syntax: `n[001-018,020],spare[1-2]`."""

import itertools
import re
from collections import defaultdict
from collections.abc import Iterable

from rackwatch.core.errors import InputError

MAX_HOSTS = 1_000_000

_MOST_CHARACTERS, _MOST_NAMED = 200, 8  # Of a list in a sentence.
_ENTRY = re.compile(r"(?:[^\[\],\s]|\[[^\[\]]*\])+")
_RANGE = re.compile(r"\s*([0-9]+)(?:-([0-9]+))?\s*")


def expand(text: str) -> list[str]:
    if _ENTRY.sub("", text).replace(",", "").strip():
        raise InputError(f"the brackets in {text!r} do not pair up")
    hosts: list[str] = []
    for entry in _ENTRY.findall(text):
        pieces = re.split(r"\[(.*?)\]", entry)
        choices = [_numbers(piece) if i % 2 else [piece] for i, piece in enumerate(pieces)]
        hosts += map("".join, itertools.islice(itertools.product(*choices), MAX_HOSTS + 1))
        if len(hosts) > MAX_HOSTS:
            raise InputError(f"{text!r} names more than {MAX_HOSTS} hosts")
    return hosts


def _numbers(ranges: str) -> list[str]:
    numbers: list[str] = []
    for piece in ranges.split(","):
        match = _RANGE.fullmatch(piece)
        if not match:
            raise InputError(f"[{ranges}] is not a list of numbers and ranges, such as [01-04,07]")
        first, last = int(match[1]), int(match[2] or match[1])
        if not 0 <= last - first < MAX_HOSTS:
            raise InputError(f"the range {piece} runs backwards or is too long")
        numbers += (str(number).zfill(len(match[1])) for number in range(first, last + 1))
    return numbers


def compact(names: Iterable[str]) -> str:
    """The shortest host list for these names: the inverse of `expand`."""
    ordered = sorted(set(names), key=lambda name: (natural_order(name), name))
    fewest = min((_folded(ordered, place) for place in (1, 2, 3)), key=len)
    return ",".join(fewest)


def some(names: Iterable[str]) -> str:
    """A host list for a sentence. Of one that would be long, it names a few and counts the rest."""
    ordered = sorted(set(names), key=natural_order)
    whole = compact(ordered)
    if len(whole) <= _MOST_CHARACTERS or len(ordered) <= _MOST_NAMED:
        return whole
    return f"{compact(ordered[:_MOST_NAMED])} and {len(ordered) - _MOST_NAMED:,} more"


def _ranges(numbers: list[str]) -> str:
    runs: list[list[str]] = []
    for number in sorted(numbers, key=lambda digits: (len(digits), digits)):
        if runs and number == str(int(runs[-1][-1]) + 1).zfill(len(runs[-1][0])):
            runs[-1][1:] = [number]
        else:
            runs.append([number])
    return ",".join("-".join(run) for run in runs)


def _folded(names: list[str], place: int) -> list[str]:
    """With brackets around each name's number at this place from its end."""
    groups: dict[tuple[str, str], list[str]] = defaultdict(list)
    plain = []
    for name in names:
        pieces = re.split(r"([0-9]+)", name)
        if len(pieces) <= 2 * place:
            plain.append(name)
        else:
            at = len(pieces) - 2 * place
            groups["".join(pieces[:at]), "".join(pieces[at + 1 :])].append(pieces[at])
    folded = (
        before + (numbers[0] if len(numbers) == 1 else f"[{_ranges(numbers)}]") + after
        for (before, after), numbers in groups.items()
    )
    return [*folded, *plain]


def natural_order(name: str) -> list[str]:
    """Sorts gpu2 before gpu10."""
    return [part.zfill(20) if part.isdigit() else part for part in re.split(r"([0-9]+)", name)]
