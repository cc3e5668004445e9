"""`rackwatch node`."""

from typing import Annotated, Any

from typer import Argument, Option

from rackwatch.cli.shared import options
from rackwatch.cli.shared.answers import amount, in_a_line, path_of, print_answer, print_part
from rackwatch.cli.shared.render import Json, moment, print_json, say
from rackwatch.core.errors import InputError
from rackwatch.core.times import now_ms, to_iso

_HEADS = (
    *("GPU", "Hottest", "Mean power", "Mean clock"),
    *("Uncorrected ECC", "Corrected ECC", "NVLink errors", "PCIe replays", "Card"),
)


def command(
    name: Annotated[str, Argument(metavar="NAME", help="The node, however it is spelt.")],
    since: Annotated[
        str | None,
        Option(
            "--since", metavar="DURATION", help="How far back to go, such as 7d. 1h by default."
        ),
    ] = None,
    start: Annotated[str | None, Option(metavar="TIME", help="From this ISO 8601 time.")] = None,
    end: Annotated[str | None, Option(metavar="TIME", help="Up to just before this.")] = None,
    url: options.Url = options.DEFAULT_URL,
    json: options.Json = False,
) -> None:
    """Show whether a node is fit, its GPUs against their peers, and what has happened on it."""
    from rackwatch.api.client import Client

    if since and start:
        raise InputError("give --since or --start, not both")
    end_ms = options.time_ms("--end", end, now_ms())
    length_ms = round(1000 * options.seconds("--since", since or "1h"))
    start_ms = options.time_ms("--start", start, max(0, end_ms - length_ms))
    if end_ms <= start_ms:
        raise InputError("the range is empty; check --since, --start and --end")
    with Client(url) as client:
        # With no range, the service's clock says what the last hour is.
        chosen = {"start": to_iso(start_ms), "end": to_iso(end_ms)} if since or start or end else {}
        node = client.get(path_of("node", name), **chosen)
    if json:
        print_json(node)
    else:
        _print(node)


def _print(node: Json) -> None:
    rack = f"  rack {node['rack']}" if node["rack"] else ""
    heard = f"  newest reading {moment(node['last_heard'])}" if node["last_heard"] else ""
    say(f"{node['name']}{rack}{heard}", bold=True)
    print_answer(node["answer"])
    print_part("Not seen", node["unseen"])
    held = (each["account"] for each in node["open"]["holds"])
    opened = map(in_a_line, node["open"]["incidents"])
    print_part("Open now", [*(f"{each['headline']}. {each['detail']}" for each in held), *opened])
    title = f"From {moment(node['start'])} to {moment(node['end'])}"
    print_part(title, [*_table(node), *node["unseen_in_range"]])
    happened = [_entry(each) for each in reversed(node["timeline"])]
    cut = ["Only the newest are listed; a shorter range has the rest."] * node["truncated"]
    print_part("What happened", cut + happened or ["Nothing is recorded in this range."])


def _entry(mark: Json) -> str:
    if not mark["end"]:
        until = " (until now)"
    else:
        until = f" (until {moment(mark['end'])})" * (mark["end"][:19] != mark["start"][:19])
    detail = f": {mark['detail']}" if mark["detail"] else ""
    return f"{moment(mark['start'])}  {mark['lane']:<9}  {mark['label']}{until}{detail}"


def _table(node: Json) -> list[str]:
    """Without the columns that no GPU has."""

    def row(name: str, own: Any) -> tuple[str, ...]:
        return (
            name,
            amount(own["temperature_c"]["max"], "°C"),
            amount(own["power_w"]["mean"], "W"),
            amount(own["sm_clock_mhz"]["mean"], "MHz"),
            *map(amount, own["new_errors"].values()),
            own.get("serial") or own.get("uuid") or "-",
        )

    if not (rows := [row(gpu["device"].partition("/")[2], gpu) for gpu in node["gpus"]]):
        return []
    peers = [row("Peers' median", node["peers"])] if node["peers"] else []
    columns = [
        [cell.ljust(max(map(len, column))) for cell in column]
        for column in zip(_HEADS, *rows, *peers, strict=True)
        if set(column[1 : 1 + len(rows)]) != {"-"}
    ]
    return ["  ".join(cells).rstrip() for cells in zip(*columns, strict=True)]
