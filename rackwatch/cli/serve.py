"""`rackwatch serve`."""

import gc
from pathlib import Path
from typing import Annotated

from typer import Option

from rackwatch.cli.shared import options


def command(
    config: options.Config = None,
    data_dir: Annotated[
        Path, Option(metavar="DIR", help="Where the log and the store are kept.")
    ] = Path("rackwatch-data"),
    listen: Annotated[
        str | None, Option(metavar="HOST:PORT", help="The address; 127.0.0.1:8460 by default.")
    ] = None,
    role: Annotated[
        list[str] | None,
        Option(help="writer, detector, controller or api; all by default. May be repeated."),
    ] = None,
) -> None:
    """Run the service: take telemetry in, store it, and find its faults."""
    from rackwatch.api.server import serve
    from rackwatch.pipeline.allocator import keep_for_reuse
    from rackwatch.pipeline.service import ROLES, Service

    keep_for_reuse()
    serve(Service(config, data_dir, role or ROLES), listen)
    gc.freeze()  # All is closed, and collecting the rest would only put the exit off.
