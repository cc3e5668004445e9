"""`rackwatch cards`."""

from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated
from urllib.parse import quote

from typer import Argument, Option

from rackwatch.cli.shared import options
from rackwatch.cli.shared.orders import Why, give, group
from rackwatch.cli.shared.render import Json, counted, print_json, say
from rackwatch.core.errors import InputError

command = group("List GPUs by serial, with their faults and repairs, and return one to its vendor.")

_Card = Annotated[str, Argument(metavar="CARD", help="Its serial or its UUID.")]


def _path(card: str) -> str:
    if not card.strip(". "):
        raise InputError("give a card's serial or its UUID")
    return f"cards/{quote(card, safe='')}"


@command.command("list")
def list_(
    every: Annotated[bool, Option("--all", help="Include the cards with no past.")] = False,
    node: Annotated[
        str | None, Option("--node", metavar="NAME", help="All that are or have been in a node.")
    ] = None,
    csv: Annotated[bool, Option("--csv", help="Print CSV, for a vendor.")] = False,
    url: options.Url = options.DEFAULT_URL,
    json: options.Json = False,
) -> None:
    """List cards with faults, or due for return. This is the default: [--all] [--node] [--csv]."""
    from rackwatch.api.client import Client
    from rackwatch.traces import card_text

    if csv and json:
        raise InputError("give --csv or --json, not both")
    with Client(url) as client:
        first = page = client.get("cards", limit=1000, all=every, node=node)
        cards = list(first["items"])
        while cursor := page["next"]:
            page = client.get("cards", limit=1000, all=every, node=node, cursor=cursor)
            cards += page["items"]
    counts = first["counts"]
    if node is not None and not cards:
        raise InputError(f"no source has given the serial or UUID of a GPU in {node!r}")
    if json:
        print_json({"cards": cards, "counts": counts})
    elif csv:
        print(card_text.as_csv(cards), end="")
    else:
        for card in cards:
            heading, *lines = _in_brief(card)
            is_due = card["turned_up"] or (card["meets_criteria"] and not card["returned"])
            say(heading, fg="red" if is_due else None, bold=True)
            say("; ".join(lines))
        _print_counts(len(cards), counts)


def _in_brief(card: Json) -> Iterator[str]:
    from rackwatch.traces.card_text import standing, whereabouts

    serial = f"  serial {card['serial']}" if card["serial"] and card["uuid"] else ""
    yield f"{card['card']}{serial}  {whereabouts(card)}"
    kinds = Counter(fault["kind"] for fault in card["faults"])
    yield "  " + (", ".join(f"{n} {kind}" for kind, n in kinds.most_common()) or "no faults")
    if card["repairs"]:
        yield counted(len(card["repairs"]), "repair")
    yield from standing(card)


def _print_counts(shown: int, counts: Json) -> None:
    if not counts["cards"]:
        say("No source has given a GPU's serial or UUID yet.", bold=True)
        return
    say(
        f"{shown:,} of {counted(counts['cards'], 'card')}. Meeting the criteria for return: "
        f"{counts['meet_criteria']:,}, and not known for {counts['criteria_not_known']:,}. "
        f"Returned: {counts['returned']:,}. Bad, and in a slot again: {counts['turned_up']:,}.",
        bold=True,
    )
    if shown < counts["cards"]:
        say("The rest have had no faults; --all lists them.")


@command.command()
def show(card: _Card, url: options.Url = options.DEFAULT_URL, json: options.Json = False) -> None:
    """Show where a card has been, its faults and its repairs."""
    from rackwatch.api.client import Client
    from rackwatch.traces.card_text import in_full

    with Client(url) as client:
        found = client.get(_path(card))
    if json:
        print_json(found)
        return
    for line in in_full(found):
        say(line)


@command.command("return")
def return_(
    card: _Card, why: Why, url: options.Url = options.DEFAULT_URL, json: options.Json = False
) -> None:
    """Mark a card as returned to its vendor, so that it is recognised if it turns up again."""
    if not why.strip():
        raise InputError("--why: give a reason, such as the vendor's case number")
    give(url, json, "return_card", card, why)


@command.command()
def keep(
    card: _Card, why: Why = "", url: options.Url = options.DEFAULT_URL, json: options.Json = False
) -> None:
    """Undo `return`, or clear a card that has come back repaired."""
    give(url, json, "keep_card", card, why)


@command.command()
def bundle(
    card: _Card,
    output: Annotated[Path, Option("--output", "-o", metavar="FILE", help="Ends in .zip.")],
    url: options.Url = options.DEFAULT_URL,
) -> None:
    """Pack all of a card's incidents and repairs for its vendor."""
    from rackwatch.api.client import Client, incident_path
    from rackwatch.cli.shared.transfer import download, warn
    from rackwatch.traces.bundle import write_card

    if output.suffix.lower() != ".zip":
        raise InputError(f"{output}: end the name in .zip")
    with Client(url) as client:
        found = client.get(_path(card))
        paths = dict.fromkeys(incident_path(each["incident"]) for each in found["faults"])
        incidents = ((client.get(path), download(client, f"{path}/evidence")) for path in paths)
        write_card(found, incidents, output)
    repairs = counted(len(found["repairs"]), "repair")
    print(f"Wrote {counted(len(paths), 'incident')} and {repairs} to {output}.")
    for where in filter(None, dict.fromkeys(each["evidence"] for each in found["repairs"])):
        say(f"Add the node's nvidia-bug-report yourself: {where}")
    if not found["serial"]:
        warn("no source gave a serial number; add the output of nvidia-bug-report.sh")
