"""What `record` and `export` share. They import it when they run, since it is heavy."""

import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from rackwatch.api.client import Client
from rackwatch.cli.shared.render import counted
from rackwatch.core.records import Item
from rackwatch.traces import export
from rackwatch.traces.readers import streams, trace
from rackwatch.traces.readers.base import Hints


def warn(text: str) -> None:
    print(f"warning: {text}", file=sys.stderr)


def download(client: Client, path: str, **parameters: Any) -> Iterator[Item]:
    return trace.read(streams.as_stream(client.download(path, **parameters)), Hints(), warn)


def save(items: Iterable[Item], path: Path, suffix: str | None = None) -> None:
    written = export.write(items, path, suffix)
    samples, events = counted(written.samples, "sample"), counted(written.events, "event")
    if written.sidecar:
        print(f"Wrote {samples} to {path}.")
        print(f"A table cannot hold events or inventory, so {written.sidecar} has them ({events}).")
        print("Give both files to `rackwatch replay`.")
    else:
        print(f"Wrote {samples} and {events} to {path}.")
    if not written.samples and not written.events:
        warn("there was no telemetry to write")
