"""`rackwatch report`."""

from typing import Annotated, Literal

from typer import Option

from rackwatch.cli.shared import options
from rackwatch.core.errors import InputError
from rackwatch.core.times import now_ms, to_iso


def command(
    since: Annotated[
        str, Option("--since", metavar="DURATION", help="How far back to go, such as 7d or 12h.")
    ] = "7d",
    form: Annotated[Literal["text", "csv", "html"], Option("--format", help="What to print.")] = (
        "text"
    ),
    url: options.Url = options.DEFAULT_URL,
    data_dir: options.StoppedDataDir = None,
    config: options.Config = None,
) -> None:
    """Report availability, GPU-hours lost, failures, repairs, jobs, holds and noisy rules."""
    from rackwatch.api.client import Client
    from rackwatch.cli.shared.sources import own_store
    from rackwatch.cli.shared.transfer import warn
    from rackwatch.models.registry import load_site
    from rackwatch.pipeline.store.reliability import read_period
    from rackwatch.traces.reliability.figures import summarise
    from rackwatch.traces.reliability.formats import FORMATS

    length_s = options.seconds("--since", since)
    if length_s < 60:
        raise InputError(f"--since {since}: give a minute or more, with its unit, such as 7d")
    end_ms = now_ms()
    start_ms = max(0, end_ms - round(1000 * length_s))
    with own_store(load_site(config), data_dir) as store, Client(url) as client:
        if store:
            report = summarise(read_period(store.database, start_ms, end_ms))
        else:
            report = client.get("report", start=to_iso(start_ms))
    if report["start"] == report["end"]:
        warn("the store has no history yet")
    elif report["start"] > to_iso(start_ms):
        warn(f"the store's history begins at {report['start'][:19]}Z, and so does the report")
    print(FORMATS[form](report), end="")
