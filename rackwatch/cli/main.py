"""The `rackwatch` executable."""

import logging
import sys
from collections.abc import Sequence
from importlib import import_module
from typing import Annotated

import typer

from rackwatch.core.errors import InputError, UnavailableError

# Each is a module here with a `command`: a function, or a Typer for a group.
COMMANDS = [
    "demo",
    "init",
    "serve",
    "collect",
    "doctor",
    "check",
    "repair",
    "replay",
    "record",
    "export",
    "status",
    "report",
    "node",
    "job",
    "incidents",
    "drains",
    "silence",
    "simulate",
    "backtest",
    "bundle",
    "cards",
    "accept",
    "train",
    "watchlist",
    "dashboards",
    "config",
    "store",
    "topology",
]

EXIT_BAD_INPUT = 2
EXIT_UNAVAILABLE = 3


def _show_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import distributions

        installed = (*distributions(name="rackwatch"), *distributions(name="rackwatch-agent"))
        print(f"rackwatch {installed[0].version}")
        raise typer.Exit


def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Print the version.")
    ] = False,
) -> None:
    """Find failing GPUs, throttling and coolant faults in a GPU cluster's telemetry."""


def build_app(names: Sequence[str] = COMMANDS) -> typer.Typer:
    app = typer.Typer(
        callback=_root,
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
    )
    for name in names:
        command = import_module(f"rackwatch.cli.{name}").command
        if isinstance(command, typer.Typer):
            app.add_typer(command, name=name)
        else:
            app.command(name)(command)
    return app


def main() -> None:
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
    logging.getLogger("rackwatch").setLevel(logging.INFO)
    try:
        # Only the one that is asked for, since an agent keeps whatever it loads on every node.
        asked = [name for name in sys.argv[1:2] if name in COMMANDS]
        build_app(asked or COMMANDS)(prog_name="rackwatch")
    except (InputError, UnavailableError) as error:
        print(f"rackwatch: {error}", file=sys.stderr)
        sys.exit(EXIT_BAD_INPUT if isinstance(error, InputError) else EXIT_UNAVAILABLE)
    except ModuleNotFoundError as error:
        if str(error.name).startswith("rackwatch"):
            raise
        advice = "install the whole product: `pip install .` in its source, not deploy/agent"
        print(f"rackwatch: this command needs {error.name}; {advice}", file=sys.stderr)
        sys.exit(EXIT_BAD_INPUT)


if __name__ == "__main__":
    main()
