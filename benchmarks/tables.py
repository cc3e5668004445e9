"""Results as Markdown tables."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

from benchmarks.ledger import Moment, Result

_TIMELINE_ROWS = 5
_MET, _MISSED = "met", "**missed**"


class Target(NamedTuple):
    measure: str
    target: str
    reached: str
    met: bool


def at_least(measure: str, reached: float, least: float) -> Target:
    return Target(measure, f"at least {least:g}×", f"{reached:.2f}×", reached >= least)


def at_most(measure: str, reached: float, most: float, form: str = "{:.3g}×") -> Target:
    return Target(measure, f"at most {form.format(most)}", form.format(reached), reached <= most)


def print_table(title: str, header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    print(f"\n### {title}\n")
    for row in (header, ["---"] * len(header), *rows):
        print(f"| {' | '.join(row)} |", flush=True)


def print_columns(title: str, columns: dict[str, Result], rows: dict[str, Callable]) -> None:
    lines = ([label, *map(show, columns.values())] for label, show in rows.items())
    print_table(title, ["", *columns], lines)


def print_targets(title: str, rows: Iterable[tuple[str, str, str, bool]]) -> None:
    marked = ([*row, _MET if met else _MISSED] for *row, met in rows)
    print_table(f"Targets: {title}", ["Measure", "Target", "Reached", ""], marked)


def read_targets(output: str) -> list[Target]:
    """Those that another command has printed."""
    rows = (line.removeprefix("| ").removesuffix(" |").split(" | ") for line in output.splitlines())
    return [Target(*cells, mark == _MET) for *cells, mark in rows if mark in (_MET, _MISSED)]


def figure(name: str, form: str, per: str | float = 1) -> Callable[[Result], str]:
    """It is blank for a run that has no such figure."""
    return lambda run: (
        form.format(run.figures[name] / run.figures.get(per, per)) if name in run.figures else ""
    )


def answer_ms(name: str) -> Callable[[Result], str]:
    return lambda run: f"{run.answers[name][0]:.1f}"


def stretches(moments: list[Moment]) -> Iterator[list[str]]:
    """The worst of each stretch, and its mean CPU."""
    length = -(-len(moments) // _TIMELINE_ROWS)
    for start in range(0, len(moments) - 1, length):
        first, *_, last = stretch = moments[start : start + length + 1]
        yield [
            f"{last.at_s:.0f}",
            f"{(last.cpu_s - first.cpu_s) / (last.at_s - first.at_s):.2f}",
            f"{max(moment.memory_mb for moment in stretch):,.0f}",
            f"{max(moment.behind_s for moment in stretch):.1f}",
        ]
