"""Results as Markdown tables."""

from collections.abc import Callable, Iterable, Iterator, Sequence

from benchmarks.ledger import Moment, Result

_TIMELINE_ROWS = 5


def print_table(title: str, header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    print(f"\n### {title}\n")
    for row in (header, ["---"] * len(header), *rows):
        print(f"| {' | '.join(row)} |", flush=True)


def print_columns(title: str, columns: dict[str, Result], rows: dict[str, Callable]) -> None:
    lines = ([label, *map(show, columns.values())] for label, show in rows.items())
    print_table(title, ["", *columns], lines)


def print_targets(title: str, rows: Iterable[tuple[str, str, str, bool]]) -> None:
    marked = ([*row, "met" if met else "**missed**"] for *row, met in rows)
    print_table(f"Targets: {title}", ["Measure", "Target", "Reached", ""], marked)


def figure(name: str, form: str, per: str | float = 1) -> Callable[[Result], str]:
    return lambda run: form.format(run.figures[name] / run.figures.get(per, per))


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
