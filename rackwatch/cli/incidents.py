"""`rackwatch incidents`."""

from enum import StrEnum
from typing import Annotated

from typer import Argument, Option

from rackwatch.cli.shared import options
from rackwatch.cli.shared.orders import Why, give, group
from rackwatch.cli.shared.render import counted, print_incident, print_json, say

command = group("List a running service's incidents, acknowledge one, or say if it was real.")

_ACCOUNTS_AT_ONCE = 100  # The most that the service gives.
_Id = Annotated[str, Argument(metavar="ID", help="The incident.")]


class Truth(StrEnum):
    """A verdict as it is typed: `true` for a real fault, `false` for a false alarm."""

    true = "true"
    false = "false"


@command.command("list")
def list_(
    incident_id: Annotated[
        str | None, Argument(metavar="[ID]", help="One incident; all if omitted.")
    ] = None,
    url: options.Url = options.DEFAULT_URL,
    open_only: Annotated[bool, Option("--open", help="Leave resolved incidents out.")] = False,
    shadow: Annotated[
        bool, Option("--shadow", help="List those of rules in shadow mode instead.")
    ] = False,
    json: options.Json = False,
) -> None:
    """List incidents, what was done, and what waits. This is the default: [ID] [--open]."""
    from rackwatch.api.client import Client, incident_path

    with Client(url) as client:
        if incident_id:
            incidents = [client.get(incident_path(incident_id))]
        else:
            incidents = list(client.items("incidents", open=open_only, shadow=shadow))
        ids = [each["id"] for each in incidents]
        for start in range(0, len(ids), _ACCOUNTS_AT_ONCE):
            accounts = client.get("accounts", incident=ids[start : start + _ACCOUNTS_AT_ONCE])
            for incident, account in zip(incidents[start:], accounts["items"], strict=False):
                incident["account"] = account
        if json:
            listed, actions = set(ids), client.items("actions", incident=incident_id)
            own = [each for each in actions if each["incident"] in listed]
            print_json({"incidents": incidents, "actions": own[::-1]})
            return
    for incident in reversed(incidents):  # The newest ends up next to the prompt.
        print_incident(incident, account=incident["account"])
    for entry in incidents[0]["account"]["history"] if incident_id else ():
        say(f"{entry['at'][:19]}Z  {entry['headline']}. {entry['detail']}".rstrip())
    if not incident_id:
        say(f"{counted(len(incidents), 'open incident' if open_only else 'incident')}.", bold=True)


@command.command()
def acknowledge(
    incident_id: _Id,
    why: Why = "",
    url: options.Url = options.DEFAULT_URL,
    json: options.Json = False,
) -> None:
    """Say that you are dealing with an open incident."""
    give(url, json, "acknowledge", incident_id, why)


@command.command()
def verdict(
    incident_id: _Id,
    real: Annotated[Truth, Argument(metavar="true|false", help="false for a false alarm.")],
    why: Why = "",
    url: options.Url = options.DEFAULT_URL,
    json: options.Json = False,
) -> None:
    """Record whether an incident was a real fault."""
    give(url, json, "verdict", incident_id, why, real=real is Truth.true)
