"""`rackwatch check`."""

from typing import Annotated

from typer import Exit, Option

from rackwatch.cli.shared import node as shared
from rackwatch.cli.shared import options
from rackwatch.cli.shared.render import print_json, say

_COLOURS = {"passed": "green", "failed": "red", "not_run": "yellow"}


def command(
    quick: Annotated[
        bool, Option("--quick", help="Run no load, as for a prolog or an init container.")
    ] = False,
    level: Annotated[
        int, Option("--level", min=1, max=4, metavar="1-4", help="The level of dcgmi diag.")
    ] = 3,
    allow_pending_remap: Annotated[
        bool, Option("--allow-pending-remap", help="Pass a GPU whose row remap awaits a reset.")
    ] = False,
    json: options.Json = False,
    config: options.Config = None,
    node: shared.Name = None,
    data_dir: shared.DataDir = None,
) -> None:
    """Test this node's GPUs. Exits 0 if they pass, 1 if they fail, and 75 if it did not run."""
    setup = shared.prepare(config, None, node)
    from rackwatch.collectors.upkeep.check import check

    with shared.tidying_up_if_stopped():
        checked = check(
            setup,
            shared.state_dir(data_dir, setup),
            None if quick else level,
            allows_pending_remap=allow_pending_remap,
        )
    if json:
        print_json(checked.to_dict())
        raise Exit(checked.outcome.status)
    # What went well on several GPUs takes one line.
    lines: dict[tuple[str, str, str], dict[str, None]] = {}
    for item in checked.items:
        detail = "" if item.verdict == "passed" else item.detail
        lines.setdefault((item.verdict, item.name, detail), {})[item.device or ""] = None
    for (verdict, name, detail), devices in lines.items():
        told = ": ".join(filter(None, (" ".join(devices).strip(), detail)))
        say(f"{verdict.replace('_', ' '):<8} {name:<25} {told}".rstrip(), fg=_COLOURS.get(verdict))
    say(checked.outcome.sentence)
    raise Exit(checked.outcome.status)
