"""`rackwatch record`."""

from __future__ import annotations

import math
import signal
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Self

from typer import Option

from rackwatch.cli.shared import options
from rackwatch.core.errors import InputError
from rackwatch.core.times import now_ms, to_iso

if TYPE_CHECKING:
    from rackwatch.api.client import Client
    from rackwatch.core.records import Item

_IN_FLIGHT_S = 1.0
_READABLE_WITHIN_S = 10.0


def command(
    output: Annotated[Path, Option("--output", "-o", metavar="FILE", help="The trace to write.")],
    url: options.Url = options.DEFAULT_URL,
    duration: Annotated[
        str | None,
        Option(metavar="TIME", help="How long to record, such as 90 or 5m; else until Ctrl-C."),
    ] = None,
    since: Annotated[
        str | None, Option(metavar="TIME", help="Take the recent past instead, such as 30m.")
    ] = None,
    node: Annotated[
        list[str] | None,
        Option(metavar="NAME", help="Only this node, or this rack's own loop. May be repeated."),
    ] = None,
) -> None:
    """Capture a running service's telemetry in a trace, for `replay`."""
    from rackwatch.api.client import Client
    from rackwatch.cli.shared.transfer import download, save, warn
    from rackwatch.traces.export import SUFFIXES

    if duration and since:
        raise InputError("give --duration or --since, not both")
    duration_s = options.seconds("--duration", duration) if duration else math.inf
    start_ms = max(0, now_ms() - round(1000 * options.seconds("--since", since or "0")))

    def captured(client: Client) -> Iterator[Item]:
        # The service stores everything as it comes, so recording is waiting and then fetching.
        client.get("status")
        if not since:
            with _Interruption() as stop:
                print("Recording. Ctrl-C stops and keeps what there is.", file=sys.stderr)
                stop.wait(duration_s)
        span = {"start": to_iso(start_ms), "end": to_iso(now_ms())}
        with _Interruption() as stop:
            _let_the_writer_catch_up(client, stop)
        with _Interruption() as stop:
            for item in download(client, "history", **span, owner=node):
                yield item
                if stop.asked:
                    warn("interrupted while fetching, so the trace lacks its end")
                    return

    with Client(url) as client:
        save(captured(client), output, None if output.suffix.lower() in SUFFIXES else ".rwt")


class _Interruption:
    """Inside it, Ctrl-C or SIGTERM only asks. A second Ctrl-C interrupts as usual."""

    asked = False

    def __enter__(self) -> Self:
        self._earlier = {n: signal.signal(n, self._ask) for n in (signal.SIGINT, signal.SIGTERM)}
        return self

    def __exit__(self, *_: object) -> None:
        for number, handler in self._earlier.items():
            signal.signal(number, handler)

    def _ask(self, *_: object) -> None:
        self.asked = True
        signal.signal(signal.SIGINT, signal.default_int_handler)

    def wait(self, seconds: float) -> None:
        end = time.monotonic() + seconds
        while not self.asked and (left_s := end - time.monotonic()) > 0:
            time.sleep(min(left_s, 0.1))


def _let_the_writer_catch_up(client: Client, stop: _Interruption) -> None:
    from rackwatch.cli.shared.transfer import warn

    deadline = time.monotonic() + _READABLE_WITHIN_S
    stop.wait(_IN_FLIGHT_S)
    while time.monotonic() < deadline and not stop.asked:
        writer = client.get("status")["workers"].get("writer", {})
        if writer.get("lag") == 0:
            return
        if writer.get("trouble"):
            warn(f"the trace may lack its end: {writer['trouble']}")
            return
        stop.wait(0.2)
