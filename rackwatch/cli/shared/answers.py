"""The service's answer about a node or a job, for a terminal."""

from collections.abc import Sequence
from urllib.parse import quote

from rackwatch.cli.shared.render import Json, moment, say
from rackwatch.core.errors import InputError

_COLOURS = {"ok": "green", "info": "cyan", "warning": "yellow", "critical": "red"}


def path_of(noun: str, name: str) -> str:
    if not name.strip(". "):
        raise InputError(f"give the {noun} to look up")
    return f"{noun}s/{quote(name, safe='')}"


def amount(value: float | None, unit: str = "") -> str:
    if value is None:
        return "-"
    return f"{value:{',.0f' if abs(value) >= 100 else '.3g'}} {unit}".rstrip()


def in_a_line(incident: Json) -> str:
    what = f"{incident['severity']} {incident['kind']} on {incident['target']}"
    return f"{moment(incident['opened_at'])}  {what} (id {incident['id']}): {incident['summary']}"


def print_answer(answer: Json) -> None:
    say(f"{answer['headline']}.", fg=_COLOURS[answer["level"]], bold=True)
    if answer["detail"]:
        say(answer["detail"])


def print_part(title: str, lines: Sequence[str]) -> None:
    """Nothing, if it has no lines."""
    if lines:
        say("")
        say(title, bold=True)
    for line in lines:
        say(f"  {line}")
