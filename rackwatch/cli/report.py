"""`rackwatch report`."""

from typing import Annotated, Literal

from typer import Option

from rackwatch.cli.shared import options
from rackwatch.core.errors import InputError
from rackwatch.core.times import now_ms, to_iso

_WEEK_MS, _SHORTEST_MS = 604_800_000, 60_000


def command(
    since: Annotated[
        str | None,
        Option(
            metavar="WHEN",
            help="How long ago, such as 12h, or a time. 7d before the end if omitted.",
        ),
    ] = None,
    until: Annotated[
        str | None, Option(metavar="WHEN", help="How long ago, or a time. Now if omitted.")
    ] = None,
    form: Annotated[Literal["text", "csv", "html"], Option("--format", help="What to print.")] = (
        "text"
    ),
    url: options.Url = options.DEFAULT_URL,
    data_dir: options.StoppedDataDir = None,
    config: options.Config = None,
) -> None:
    """Report availability, GPU-hours lost, incidents, repairs, jobs, holds and noisy rules."""
    from rackwatch.api.client import Client
    from rackwatch.cli.shared.sources import own_store
    from rackwatch.cli.shared.transfer import warn
    from rackwatch.core.topology import Topology
    from rackwatch.models.registry import load_site
    from rackwatch.pipeline.store.reliability import read_period
    from rackwatch.traces.reliability.figures import summarise
    from rackwatch.traces.reliability.formats import FORMATS

    at_ms = now_ms()
    end_ms = min(_moment_ms("--until", until, at_ms), at_ms) if until is not None else at_ms
    start_ms = max(0, end_ms - _WEEK_MS) if since is None else _moment_ms("--since", since, at_ms)
    if end_ms - start_ms < _SHORTEST_MS:
        raise InputError(
            "the period must be a minute or more, and in the past: give --since with its unit, "
            "such as 7d, and before --until"
        )
    site = load_site(config)
    with own_store(site, data_dir) as store, Client(url) as client:
        if store:
            report = summarise(
                read_period(store.database, Topology(site), (start_ms, end_ms), at_ms)
            )
        else:
            end = {} if until is None else {"end": to_iso(end_ms)}
            report = client.get("report", start=to_iso(start_ms), **end)
    if report["start"] == report["end"]:
        warn("the store has no history before the end of this period")
    elif report["start"] > to_iso(start_ms):
        warn(f"the store's history begins at {report['start'][:19]}Z, and so does the report")
    print(FORMATS[form](report), end="")


def _moment_ms(flag: str, text: str, at_ms: int) -> int:
    """A time is told from a duration by the dashes in its date."""
    if "-" in text[1:]:
        return options.time_ms(flag, text, at_ms)
    return max(0, at_ms - round(1000 * options.seconds(flag, text)))
