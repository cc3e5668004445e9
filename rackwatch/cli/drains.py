"""`rackwatch drains`."""

from enum import StrEnum
from typing import Annotated

from typer import Argument, Option

from rackwatch.cli.shared import options
from rackwatch.cli.shared.orders import Why, give, group
from rackwatch.cli.shared.render import awaited, counted, print_json, say

command = group("See what is out of service, and drain, repair, check, release or pause.")

_Held = Annotated[str, Argument(help="A node or a rack.")]
_Waiting = Annotated[
    str, Argument(help="A node or rack; or a CDU or incident, for all of its own.")
]
_Hold = Annotated[
    str, Option("--hold", metavar="ID", help="Refuse if the target's hold is no longer this one.")
]
_COLOURS = {"waiting": "yellow", "draining": "red", "held": "red"}


class Grouping(StrEnum):
    """The choice of counting capacity by rack or by NVLink domain."""

    rack = "rack"
    domain = "domain"


class Step(StrEnum):
    """A repair as it is typed."""

    reset = "reset"
    reboot = "reboot"
    power_cycle = "power_cycle"


@command.command("list")
def list_(
    ended: Annotated[bool, Option("--all", help="Include those that have ended.")] = False,
    url: options.Url = options.DEFAULT_URL,
    json: options.Json = False,
) -> None:
    """List drains: made, planned or waiting. This is the default: [--all]."""
    from rackwatch.api.client import Client

    with Client(url) as client:
        drains, mode = list(client.items("drains", open=not ended)), client.get("mode")
    if json:
        print_json({"drains": drains, **mode})
        return
    for drain in reversed(drains):
        heading = f"{drain['state'].upper():<9} {drain['target']}  since {drain['since'][:19]}Z"
        say(f"{heading}  hold {drain['id']}", fg=_COLOURS.get(drain["state"]), bold=True)
        account = drain["account"]
        say(f"  {account['headline']}. {account['detail']}")
        if waits := awaited(account):
            say(f"  It waits {waits}")
        for each in drain["repair"]["steps"]:
            step = each["step"].replace("_", " ") + " by hand" * each["by_hand"]
            say(f"  {each['since'][:19]}Z  {step}: {each['state'].replace('_', ' ')}")
    exceptions = "".join(f", {each} for {kind}" for kind, each in mode["modes"].items())
    say(f"{counted(len(drains), 'drain')}. The mode is {mode['mode']}{exceptions}.", bold=True)
    say(f"The mode for repairs is {mode['repair_mode']}.")
    if pause := mode["pause"]:
        say(f"Paused by {pause['who']} at {pause['at'][:19]}Z: {pause['why']}", fg="yellow")


@command.command()
def approve(
    target: _Waiting,
    why: Why = "",
    hold: _Hold = "",
    url: options.Url = options.DEFAULT_URL,
    json: options.Json = False,
) -> None:
    """Let a drain or a repair that waits go ahead."""
    give(url, json, "approve", target, why, hold=hold)


@command.command()
def reject(
    target: _Waiting,
    why: Why,
    hold: _Hold = "",
    url: options.Url = options.DEFAULT_URL,
    json: options.Json = False,
) -> None:
    """Refuse a drain that waits, or take over the repair of a held node."""
    give(url, json, "reject", target, why, hold=hold)


@command.command()
def add(
    target: _Held, why: Why, url: options.Url = options.DEFAULT_URL, json: options.Json = False
) -> None:
    """Drain a node or a rack, until a person releases it."""
    give(url, json, "drain", target, why)


@command.command()
def repair(
    node: Annotated[str, Argument(help="A node that Rackwatch holds.")],
    step: Annotated[Step, Option(help="What to do to it.")],
    why: Why,
    hold: _Hold = "",
    url: options.Url = options.DEFAULT_URL,
    json: options.Json = False,
) -> None:
    """Reset, reboot or power cycle a held node, once no job runs there."""
    give(url, json, "repair", node, why, step=step.value, hold=hold)


@command.command()
def check(
    target: _Held,
    why: Why,
    hold: _Hold = "",
    url: options.Url = options.DEFAULT_URL,
    json: options.Json = False,
) -> None:
    """Test a held node or rack under load, once no job runs there."""
    give(url, json, "check", target, why, hold=hold)


@command.command()
def release(
    target: Annotated[str, Argument(help="A node or a rack, or the incident that it is held for.")],
    why: Why,
    hold: _Hold = "",
    url: options.Url = options.DEFAULT_URL,
    json: options.Json = False,
) -> None:
    """Give back a node or a rack that Rackwatch holds."""
    give(url, json, "release", target, why, hold=hold)


@command.command()
def clear(
    target: Annotated[str, Argument(help="A device, a node, a rack or a CDU.")],
    why: Why,
    hold: _Hold = "",
    url: options.Url = options.DEFAULT_URL,
    json: options.Json = False,
) -> None:
    """After a repair, forget its faults, run its check, and release it."""
    give(url, json, "clear", target, why, hold=hold)


@command.command()
def pause(why: Why, url: options.Url = options.DEFAULT_URL, json: options.Json = False) -> None:
    """Stop all drains, repairs and automatic releases. Paging goes on."""
    give(url, json, "pause", why=why)


@command.command()
def resume(
    why: Why = "", url: options.Url = options.DEFAULT_URL, json: options.Json = False
) -> None:
    """End a pause."""
    give(url, json, "resume", why=why)


@command.command()
def audit(
    target: Annotated[str | None, Argument(help="Only the commands given for this.")] = None,
    url: options.Url = options.DEFAULT_URL,
    json: options.Json = False,
) -> None:
    """List every operator's command, and what came of it."""
    from rackwatch.api.client import Client

    with Client(url) as client:
        entries = list(client.items("audit", target=target))
    if json:
        print_json({"audit": entries})
        return
    for entry in reversed(entries):
        asked = f"{entry['verb']} {entry['target']}".strip()
        why = f": {entry['why']}" if entry["why"] else ""
        say(f"{entry['at'][:19]}Z  {entry['who']}  {asked}{why}", bold=True)
        say(f"  {entry['outcome'].replace('_', ' ')}: {entry['detail']}")
    say(f"{counted(len(entries), 'command')}.", bold=True)


@command.command()
def capacity(
    by: Annotated[Grouping, Option(help="Racks, or NVLink domains.")] = Grouping.rack,
    url: options.Url = options.DEFAULT_URL,
    json: options.Json = False,
) -> None:
    """Count the healthy nodes of each rack or NVLink domain."""
    from rackwatch.api.client import Client

    with Client(url) as client:
        groups = list(client.items("capacity", by=by.value))
    if json:
        print_json({"capacity": groups})
        return
    for each in groups:
        say(f"{each['name']:<12} {each['healthy']} of {counted(each['nodes'], 'node')} healthy")
        for node, why in each["unfit"].items():
            say(f"  {node}: {why}", fg="yellow")
    if not groups:
        say("The service's site file lists no racks.")
