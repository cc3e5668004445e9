"""Incidents and reports for a terminal. They take the JSON form, which the API also gives."""

import json
import re
import textwrap
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import typer

Json = Mapping[str, Any]

_COLOURS = {"info": "cyan", "warning": "yellow", "critical": "red"}
_SHOWN = 4  # How many members and pieces of evidence; `--json` has the rest.
_EVIDENCE_HEADER = ("at", "device", "rule", "signal", "summary")


def print_json(document: object) -> None:
    print(json.dumps(document, indent=2, allow_nan=False))


def say(line: str, **style: Any) -> None:
    """Prints telemetry's text without letting it drive the terminal."""
    typer.secho(re.sub(r"[\x00-\x1f\x7f-\x9f]", " ", line), **style)


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def moment(iso: str) -> str:
    return f"{iso[:10]} {iso[11:19]}Z"


def _some(names: Sequence[str]) -> str:
    more = f" and {len(names) - _SHOWN} more" if len(names) > _SHOWN else ""
    return ", ".join(names[:_SHOWN]) + more


def print_incident(
    incident: Json, actions: Iterable[Json] = (), account: Json | None = None
) -> None:
    """Of `actions`, it prints those that belong to the incident. A service gives an `account`."""
    severity = incident["severity"]
    heading = f"{severity.upper()}  {incident['kind']}  {incident['target']}"
    say(heading, fg=_COLOURS[severity], bold=True)
    say(f"  {incident['summary']}")
    resolved = incident["resolved_at"]
    state = f"resolved {moment(resolved)}" if resolved else "still open"
    if account and account["cause"]:
        state = f"merged {moment(resolved)}"
    if incident["began_at"] != incident["opened_at"]:
        say(f"  began     {moment(incident['began_at'])}")
    say(f"  opened    {moment(incident['opened_at'])}, {state} (id {incident['id']})")
    if who := incident["acknowledged_by"]:
        say(f"  taken by  {who}")
    if incident["members"]:
        say(f"  members   {_some(incident['members'])}")
    if incident["jobs"]:
        say(f"  jobs      {_some(incident['jobs'])}")
    for piece in incident["evidence"][:_SHOWN]:
        facts = ", ".join(f"{k}={v}" for k, v in piece.items() if k not in _EVIDENCE_HEADER)
        say(f"  evidence  {piece['device']} {piece['signal']}: {facts}")
    for action in actions:
        if action["incident"] == incident["id"]:
            say(f"  {action['type']:<9} {action['target']}: {action['status']}; {action['reason']}")
    if account:
        _print_account(account)
    say("")


def _print_account(account: Json) -> None:
    if cause := account["cause"]:
        say(f"  cause     {account['headline']}. {account['detail']} See incident {cause}.")
    for part in account["parts"]:
        targets = f"{_some(part['targets'])}: {part['state']}. " if part["targets"] else ""
        say(f"  {part['about']:<9} {targets}{part['headline']}. {part['detail']}".rstrip())
    if waits := awaited(account):
        say(f"  waits     {waits}")


def awaited(account: Json) -> str:
    """What a hold or an incident waits for, and what a person should do."""
    what = {"person": "a person"}.get(account["waits_for"], account["waits_for"])
    return " ".join(f"{each}." for each in (what and f"for {what}", account["todo"]) if each)


def print_report(report: Json) -> None:
    for incident in report["incidents"]:
        print_incident(incident, report["actions"])
    if report["shadow_incidents"]:
        say("From rules in shadow mode, which never act:", bold=True)
        for incident in report["shadow_incidents"]:
            print_incident(incident)
    events = sum(event["count"] for event in report["events"])
    span = f", {moment(report['start'])} to {moment(report['end'])}" if report["start"] else ""
    say(
        f"Read {counted(report['samples'], 'sample')} from "
        f"{counted(len(report['devices']), 'device')} and {counted(events, 'event')}{span}."
    )
    if report["rejected"]:
        say(f"Dropped {counted(report['rejected'], 'value')} outside physical bounds.")
    drains = [a for a in report["actions"] if (a["type"], a["status"]) == ("drain", "planned")]
    incidents = counted(len(report["incidents"]), "incident")
    print_coverage(report["coverage"])
    outcome = f"{incidents}, {counted(len(drains), 'planned drain')}"
    say(f"{outcome}{caveat(report['coverage'])}.", bold=True)


def caveat(coverage: Json) -> str:
    """What must follow a count of incidents."""
    if coverage["nothing_judged"]:
        return ", but nothing was judged"
    idle = sum(not each["judged"] for each in coverage["detectors"])
    return (
        f". {idle} of {len(coverage['detectors'])} detectors had nothing to judge" if idle else ""
    )


def print_coverage(coverage: Json) -> None:
    idle: dict[tuple[str, str], list[str]] = {}
    for each in (each for each in coverage["detectors"] if not each["judged"]):
        needs = f" ({each['needs'][0]})" if each["needs"] else ""
        idle.setdefault((each["why"], each["advice"]), []).append(each["name"] + needs)
    if idle:
        say("Not judged:", fg="yellow")
    for (why, advice), names in idle.items():
        _wrapped(f"{why}: {', '.join(names)}. To mend that, {advice}.")
    if some := [each for each in coverage["detectors"] if 0 < each["judged"] < each["of"]]:
        say("Judged on only some devices:", fg="yellow")
        _wrapped(", ".join(f"{e['name']} ({e['judged']:,} of {e['of']:,})" for e in some))
    if unknown := coverage["unknown_metrics"]:
        say(f"Read, but not known as any metric of ours: {_some(unknown)}", fg="yellow")
    if lines := coverage["unexplained"]:
        say("Lines that look like faults, and that no pattern explains:", fg="yellow")
    for line in lines:
        times = f" ({line['count']:,} like it)" if line["count"] > 1 else ""
        say(f"  {moment(line['at'])} {line['device']}: {line['line']}{times}")


def _wrapped(text: str) -> None:
    for line in textwrap.wrap(text, 100, initial_indent="  ", subsequent_indent="    "):
        say(line)
