"""`rackwatch topology`: make the site file's racks from what a site has, and check them."""

import subprocess
import sys
from collections.abc import Sequence
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from rackwatch.cli.shared import options
from rackwatch.cli.shared.render import counted, print_json, say
from rackwatch.core.errors import InputError, UnavailableError

if TYPE_CHECKING:
    from rackwatch.cli.topology.found import Node

command = typer.Typer(help="Import and check which node is where.", no_args_is_help=True)

Label = Annotated[
    list[str] | None,
    typer.Option(metavar="FACT=KEY", help="The Kubernetes label for `rack`, `switch` and so on."),
]

_COMMAND_TIMEOUT_S = 120


class Scheduler(StrEnum):
    """The schedulers that `--from` can ask for a site's nodes."""

    slurm = "slurm"
    kubernetes = "kubernetes"


def _warn(text: str) -> None:
    say(f"rackwatch: {text}", err=True)


def _decoded(name: str, content: bytes) -> tuple[str, str]:
    from rackwatch.traces.readers.streams import as_utf8

    try:
        return name, b"".join(as_utf8(iter([content]))).decode()
    except InputError:
        raise InputError(f"{name}: this is not text; save a spreadsheet as CSV") from None


def _read(path: Path) -> tuple[str, str]:
    try:
        return _decoded(
            str(path), sys.stdin.buffer.read() if str(path) == "-" else path.read_bytes()
        )
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None


def _run(words: Sequence[str]) -> tuple[str, str]:
    name = f"`{' '.join(words)}`"
    try:
        done = subprocess.run(words, capture_output=True, timeout=_COMMAND_TIMEOUT_S)
    except OSError as error:
        raise InputError(f"{name}: {error.strerror}; save its output and name the file") from None
    except subprocess.TimeoutExpired:
        raise UnavailableError(f"{name} did not finish in {_COMMAND_TIMEOUT_S} s") from None
    if done.returncode:
        said = (done.stderr or done.stdout).decode(errors="replace").strip()
        raise UnavailableError(f"{name} failed: {said}")
    return _decoded(name, done.stdout)


def _nodes(
    files: Sequence[Path], scheduler: Scheduler | None, labels: Sequence[str], short: bool
) -> list["Node"]:
    from rackwatch.cli.topology import kubernetes, slurm, table

    keys = kubernetes.label_keys(labels)
    if bool(files) == bool(scheduler):
        raise InputError("name files to read, or give --from slurm or --from kubernetes")
    if scheduler:
        commands = slurm.COMMANDS if scheduler == Scheduler.slurm else kubernetes.COMMANDS
        texts, formats = list(map(_run, commands)), {scheduler.value}
    else:
        texts = list(map(_read, files))
        formats = {
            "kubernetes"
            if kubernetes.recognises(text)
            else "slurm"
            if slurm.recognises(text)
            else "CSV"
            for _, text in texts
            if text.strip()
        }
        texts = [(name, text) for name, text in texts if text.strip()]
    if len(formats) > 1:
        raise InputError("the files are of several kinds; import one, then the next with --config")
    if formats == {"kubernetes"}:
        return kubernetes.read(texts, keys, short, _warn)
    if labels:
        raise InputError("--label is for Kubernetes' nodes")
    return slurm.read(texts, short, _warn) if formats == {"slurm"} else table.read(texts, _warn)


@command.command("import")
def import_(
    files: Annotated[
        list[Path] | None,
        typer.Argument(help="Slurm's topology and nodes, Kubernetes' nodes in JSON, or a CSV."),
    ] = None,
    scheduler: Annotated[
        Scheduler | None, typer.Option("--from", help="Run scontrol or kubectl, in place of files.")
    ] = None,
    label: Label = None,
    config: options.Config = None,
) -> None:
    """Print a site file with these nodes in their racks, merged into --config if that is given."""
    import yaml

    from rackwatch.cli.topology.merge import merge
    from rackwatch.core.settings.base import parse, read_yaml
    from rackwatch.core.settings.site import Site
    from rackwatch.models.registry import load_site

    site = load_site(config)
    nodes = _nodes(files or (), scheduler, label or (), site.agent.host_name == "short")
    if not nodes:
        raise InputError(f"{scheduler or ', '.join(map(str, files or ()))}: no node is listed")
    document = merge((read_yaml(config) if config else None) or {}, site, nodes, _warn)
    try:
        merged = parse(Site, document)
    except InputError as error:
        raise InputError(f"the import would make a site file that is wrong: {error}") from None
    text = yaml.safe_dump(document, sort_keys=False, allow_unicode=True, width=1_000_000)
    typer.echo(text.encode(), nl=False)  # A site file is UTF-8, whatever the locale.
    _warn(
        f"imported {counted(len(nodes), 'node')}; the site has {counted(len(merged.racks), 'rack')}"
    )


@command.command()
def check(url: options.Url = options.DEFAULT_URL, json: options.Json = False) -> None:
    """List the nodes that report but are in no rack, and those in the site file that never have."""
    from rackwatch.api.client import Client
    from rackwatch.core.hostlist import compact

    with Client(url) as client:
        report = client.get("topology")
    if json:
        print_json(report)
        return
    say(
        f"{counted(report['expected'], 'node')} in the site file; {report['seen']:,} seen in a day."
    )
    for key, meaning in (
        ("unplaced", "Unplaced, so judged without a rack"),
        ("never_seen", "Never seen; check their agents and their names"),
        ("not_seen_lately", "Not seen in a day"),
    ):
        if names := report[key]:
            say(f"{meaning} ({len(names):,}): {compact(names)}", fg="yellow")
