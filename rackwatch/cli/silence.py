"""`rackwatch silence`."""

from typing import Annotated

from typer import Argument, Option

from rackwatch.cli.shared import options
from rackwatch.cli.shared.orders import Why, give, group
from rackwatch.cli.shared.render import counted, print_json, say
from rackwatch.core.errors import InputError

command = group("Keep some incidents from paging and draining for a while.")


@command.command("list")
def list_(
    ended: Annotated[bool, Option("--all", help="Include those that have ended.")] = False,
    url: options.Url = options.DEFAULT_URL,
    json: options.Json = False,
) -> None:
    """List the silences in force or to come. This is the default: [--all]."""
    from rackwatch.api.client import Client

    with Client(url) as client:
        silences = list(client.items("silences", open=not ended))
    if json:
        print_json({"silences": silences})
        return
    for each in reversed(silences):
        where = ", ".join(each["targets"]) or "the whole site"
        say(f"{each['id']}  {each['kind'] or 'all but leaks'} on {where}", bold=True)
        say(f"  {each['start'][:19]}Z to {each['end'][:19]}Z, by {each['who']}: {each['why']}")
    say(f"{counted(len(silences), 'silence')}.", bold=True)


@command.command()
def add(
    why: Why,
    target: Annotated[
        str, Argument(help="A device, or a host list of nodes, racks or CDUs; all if omitted.")
    ] = "",
    kind: Annotated[
        str, Option(metavar="PATTERN", help="Such as 'link.*'; all but leaks if omitted.")
    ] = "",
    length: Annotated[
        str | None, Option("--for", metavar="DURATION", help="How long, such as 2h.")
    ] = None,
    start: Annotated[str | None, Option(metavar="TIME", help="ISO 8601; now if omitted.")] = None,
    end: Annotated[str | None, Option(metavar="TIME", help="ISO 8601, in place of --for.")] = None,
    url: options.Url = options.DEFAULT_URL,
    json: options.Json = False,
) -> None:
    """Silence a target, a kind, or both. Incidents are still recorded."""
    if not target and not kind:  # An empty shell variable must not silence a whole site.
        raise InputError("name a target or a --kind; for the whole site, give --kind '*'")
    if (length is None) == (end is None):
        raise InputError("say when it ends, with one of --for and --end")
    for_s = None if length is None else options.seconds("--for", length)
    give(url, json, "silence", target, why, kind=kind, start=start, end=end, for_s=for_s)


@command.command("end")
def end_(
    silence_id: Annotated[str, Argument(metavar="ID", help="As `rackwatch silence` lists it.")],
    why: Why = "",
    url: options.Url = options.DEFAULT_URL,
    json: options.Json = False,
) -> None:
    """End a silence now."""
    give(url, json, "unsilence", silence_id, why)
