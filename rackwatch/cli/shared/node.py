"""What the commands that run on a node share: their options, and an agent made from them."""

from __future__ import annotations

import os
import signal
import socket
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from rackwatch.cli.shared.render import say
from rackwatch.core.errors import InputError

if TYPE_CHECKING:
    from rackwatch.collectors.outbox import Sink
    from rackwatch.collectors.poller import Status
    from rackwatch.collectors.setup import Setup

INSTALLED_DATA_DIR = Path("/var/lib/rackwatch-agent")

_STOPS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
_COLOURS = {"up": "green", "down": "red"}

To = Annotated[
    str | None, Option("--to", metavar="URL", help="The service, or `kafka`; replaces agent.to.")
]
Name = Annotated[
    str | None, Option("--node", metavar="NAME", help="This node's name; its host name by default.")
]
DataDir = Annotated[
    Path | None,
    Option(
        "--data-dir",
        metavar="DIR",
        help=f"For the spool and the expected GPUs: {INSTALLED_DATA_DIR} if it exists, "
        "else rackwatch-data/agent.",
    ),
]
Sources = Annotated[
    list[str] | None,
    Option("--source", metavar="NAME", help="Run this source of the site file. May be repeated."),
]
Redfish = Annotated[
    list[str] | None, Option("--redfish", metavar="URL", help="Read a Redfish service.")
]
Scrape = Annotated[
    list[str] | None, Option("--scrape", metavar="URL", help="Read a Prometheus exporter.")
]
Sysfs = Annotated[
    Path | None,
    Option(
        "--sysfs", metavar="DIR", exists=True, file_okay=False, help="Read the ports in this /sys."
    ),
]
Kmsg = Annotated[
    Path | None,
    Option(
        "--kmsg",
        metavar="FILE",
        exists=True,
        dir_okay=False,
        readable=False,
        help="Read this kernel log.",
    ),
]


def prepare(
    config: Path | None,
    to: str | None,
    node: str | None,
    redfish: list[str] | None = None,
    scrape: list[str] | None = None,
    sysfs: Path | None = None,
    kmsg: Path | None = None,
) -> Setup:
    """Call it before anything imports numpy."""
    os.environ["OPENBLAS_NUM_THREADS"] = "1"  # Or it starts a thread for each of a node's cores.
    from rackwatch.collectors.setup import Flags, Setup
    from rackwatch.core.settings.agent import AgentSettings
    from rackwatch.core.settings.base import load, parse
    from rackwatch.core.settings.site import Rack, Site

    # Rules are not checked here: that would load every detector on every node.
    site = load(Site, config) if config else Site()
    if to is not None:
        checked = parse(AgentSettings, {"to": to}).to
        site = site.model_copy(update={"agent": site.agent.model_copy(update={"to": checked})})
    if node is None:
        host = socket.gethostname()
        node = host if site.agent.host_name == "full" else host.partition(".")[0]
    try:
        parse(Rack, {"name": node.strip(".")})
    except InputError:
        raise InputError(f"--node: {node!r} cannot be a name; use one such as n001") from None
    flags = Flags(tuple(redfish or ()), tuple(scrape or ()), sysfs, kmsg)
    return Setup(site, node, flags, site_file=config)


def state_dir(data_dir: Path | None, setup: Setup) -> Path:
    """Each node has its own, so that a shared or cloned disk cannot mix them up."""
    default = INSTALLED_DATA_DIR if INSTALLED_DATA_DIR.is_dir() else Path("rackwatch-data/agent")
    return (data_dir or default) / setup.node


class _SignalledError(BaseException):
    """A signal to stop, with its number."""


@contextmanager
def tidying_up_if_stopped() -> Iterator[None]:
    """Has a signal unwind the command, so that it ends its programs and undoes what it changed."""

    def stop(number: int, _: object) -> None:
        for each in _STOPS:
            signal.signal(each, lambda *_: None)  # A second must not cut that short.
        raise _SignalledError(number)

    before = {number: signal.signal(number, stop) for number in _STOPS}
    try:
        yield
    except _SignalledError as error:
        print(f"The command was stopped by signal {error} before it could end.", file=sys.stderr)
        sys.exit(128 + error.args[0])
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


def open_sink(setup: Setup) -> Sink:
    from rackwatch.api.tokens import ca_file, read_token
    from rackwatch.core.settings.agent import KAFKA

    agent = setup.site.agent
    if agent.to == KAFKA:
        from rackwatch.collectors.kafka_sink import KafkaSink, LogKeys

        keys = LogKeys(setup.site, setup.site_file)
        return KafkaSink(setup.site.kafka, keys.key_of, keys.refresh)
    from rackwatch.collectors.http_sink import HttpSink

    def token() -> str | None:
        try:
            return read_token(agent.token_file)
        except InputError as error:
            raise InputError(str(error).replace("server.token_file", "agent.token_file")) from None

    return HttpSink(agent.to, token, agent.ca_file or ca_file())


def print_statuses(statuses: dict[str, Status]) -> None:
    width = max(map(len, statuses), default=0)
    for name, status in statuses.items():
        detail = status.cause or f"{status.duration_s:.3f} s"
        say(f"  {name:<{width}}  {status.state:<6}  {detail}", fg=_COLOURS.get(status.state))


def status_list(statuses: dict[str, Status]) -> list[dict[str, object]]:
    return [
        {"name": name, "status": s.state, "duration_s": s.duration_s, "cause": s.cause or None}
        for name, s in statuses.items()
    ]
