"""Progress of a long job, on standard error."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

_QUIET_S = 2.0  # A short job shows nothing.
_LOG_EVERY_S = 10.0


@contextmanager
def progress_on_stderr() -> Iterator[Callable[[str, float], None]]:
    """Gives a function of a stage and its share done: a bar on a terminal, else a rare line."""
    from rich.console import Console
    from rich.progress import Progress

    bar = Progress(console=Console(stderr=True), transient=True)
    task = bar.add_task("", total=1)
    due = time.monotonic() + _QUIET_S

    def show(stage: str, share: float) -> None:
        nonlocal due
        if time.monotonic() < due:
            return
        if sys.stderr.isatty():
            bar.start()
            bar.update(task, description=stage, completed=share)
        else:
            print(f"{stage}: {share:.0%}", file=sys.stderr)
            due = time.monotonic() + _LOG_EVERY_S

    try:
        yield show
    finally:
        if bar.live.is_started:
            bar.stop()
