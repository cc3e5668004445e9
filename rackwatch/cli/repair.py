"""`rackwatch repair`: the steps of a repair that run on the node itself."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Exit, Option, Typer

from rackwatch.cli.shared import node as shared
from rackwatch.cli.shared import options
from rackwatch.cli.shared.render import say
from rackwatch.core.errors import InputError, UnavailableError

if TYPE_CHECKING:
    from rackwatch.collectors.upkeep.outcome import Outcome

command = Typer(help="Reset this node's GPUs, save evidence, or reboot it.", no_args_is_help=True)


def _take(step: Callable[[], Outcome]) -> None:
    from rackwatch.collectors.upkeep.outcome import EXIT_FAILED, Outcome

    try:
        with shared.tidying_up_if_stopped():
            outcome = step()
    except UnavailableError as error:
        outcome = Outcome(EXIT_FAILED, f"Nothing was done: {error}")
    say(outcome.sentence)
    raise Exit(outcome.status)


@command.command()
def reset(
    devices: Annotated[
        list[str] | None,
        Argument(metavar="[DEVICE]...", help="Such as gpu3, a PCI address or a UUID; else all."),
    ] = None,
    force: Annotated[
        bool, Option("--force", help="Reset even in an NVLink domain that spans nodes.")
    ] = False,
    config: options.Config = None,
    node: shared.Name = None,
    data_dir: shared.DataDir = None,
) -> None:
    """Reset GPUs. Exits 0 if that is proved, 1 if it failed, 75 for not now, and 69 for no way."""
    setup = shared.prepare(config, None, node)
    from rackwatch.collectors.upkeep.reset import reset

    _take(lambda: reset(setup, shared.state_dir(data_dir, setup), devices or [], force=force))


@command.command()
def evidence(
    config: options.Config = None, node: shared.Name = None, data_dir: shared.DataDir = None
) -> None:
    """Save NVIDIA's bug report. Exits 0, 1 if that failed, or 69 if the tool is missing."""
    setup = shared.prepare(config, None, node)
    from rackwatch.collectors.upkeep.evidence import save_evidence

    _take(lambda: save_evidence(setup, shared.state_dir(data_dir, setup)))


@command.command()
def reboot(
    boot_id: Annotated[
        str | None, Option("--boot-id", metavar="ID", help="Do nothing unless this is the boot.")
    ] = None,
    now: Annotated[bool, Option("--now", help="Reboot whichever boot this is.")] = False,
    config: options.Config = None,
    node: shared.Name = None,
    data_dir: shared.DataDir = None,
) -> None:
    """Ask this host to reboot. Exits 0, 1 if it refuses, or 69 if there is no way to ask."""
    if not (now if boot_id is None else boot_id.strip()):
        raise InputError("give --boot-id, from /proc/sys/kernel/random/boot_id, or else --now")
    setup = shared.prepare(config, None, node)
    from rackwatch.collectors.upkeep.reboot import reboot

    _take(lambda: reboot(setup, boot_id))
