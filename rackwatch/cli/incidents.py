"""`rackwatch incidents`."""

from enum import StrEnum
from typing import Annotated

from typer import Argument, Option

from rackwatch.cli.shared import options
from rackwatch.cli.shared.orders import Why, give, group
from rackwatch.cli.shared.render import counted, print_incident, print_json, say

command = group("List a running service's incidents, acknowledge one, or say if it was real.")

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
    json: options.Json = False,
) -> None:
    """List incidents with their actions. This is the default: [ID] [--open]."""
    from rackwatch.api.client import Client, incident_path

    with Client(url) as client:
        if incident_id:
            incidents = [client.get(incident_path(incident_id))]
        else:
            incidents = list(client.items("incidents", open=open_only))
        by_incident: dict[str, list[dict[str, str]]] = {each["id"]: [] for each in incidents}
        for action in client.items("actions", incident=incident_id):
            if action["incident"] in by_incident:
                by_incident[action["incident"]].insert(0, action)
    if json:
        actions = [action for each in by_incident.values() for action in each]
        print_json({"incidents": incidents, "actions": actions})
        return
    for incident in reversed(incidents):  # The newest ends up next to the prompt.
        print_incident(incident, by_incident[incident["id"]])
        if cause := incident.get("merged_into"):
            say(f"A shared cause explains it: see incident {cause}.")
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
