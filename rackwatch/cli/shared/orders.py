"""What `incidents`, `drains` and `silence` share."""

from typing import Annotated, Any

from typer import Option, Typer
from typer.core import TyperGroup

from rackwatch.cli.shared.render import print_json, say
from rackwatch.core.errors import UnavailableError

Why = Annotated[str, Option("--why", metavar="TEXT", help="The reason, for the audit trail.")]


class _ListsByDefault(TyperGroup):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        if not args or args[0] not in (*self.commands, "--help"):
            args = ["list", *args]
        return super().parse_args(ctx, args)


def group(purpose: str) -> Typer:
    """Commands of which `list` runs when none is named."""
    return Typer(cls=_ListsByDefault, help=purpose)


def give(url: str, json: bool, verb: str, target: str = "", why: str = "", **more: Any) -> None:
    """Succeeds only once the controller has taken the command."""
    from rackwatch.api.client import Client

    with Client(url) as client:
        answer = client.post("commands", {"verb": verb, "target": target, "why": why, **more})
    if json:
        print_json(answer)
    if answer["outcome"] == "queued":
        raise UnavailableError(f"{answer['detail']}; watch `rackwatch drains audit` for it")
    if not json:
        say(f"{verb}: {answer['detail']} (id {answer['id']}, by {answer['who']})")
