"""Where a command's history comes from: recordings, a store, or a running service."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, closing, contextmanager, nullcontext
from pathlib import Path

from rackwatch.cli.shared.transfer import warn
from rackwatch.core.blocks import Block
from rackwatch.core.errors import InputError
from rackwatch.core.records import Inventory, Item
from rackwatch.core.settings.site import Site
from rackwatch.pipeline.service import has_unstored_telemetry, store_directory
from rackwatch.pipeline.store import Store, open_store
from rackwatch.traces.readers.base import Hints
from rackwatch.traces.readers.detect import read_file


def recorded(files: Sequence[Path], hints: Hints) -> Iterator[Item]:
    return (item for path in files for item in read_file(path, hints, warn, lambda _: None))


def between(items: Iterable[Item], start_ms: int, end_ms: int) -> Iterator[Item]:
    for item in items:
        if isinstance(item, Block):
            if len(block := item.take((item.time_ms >= start_ms) & (item.time_ms < end_ms))):
                yield block
        # Earlier inventory still says which GPU is which.
        elif item.time_ms < end_ms and (item.time_ms >= start_ms or isinstance(item, Inventory)):
            yield item


def own_store(site: Site, data_dir: Path | None) -> AbstractContextManager[Store | None]:
    """The site's ClickHouse server or a stopped service's store. None means: ask the service."""
    return opened_store(site, data_dir or Path()) if site.store.url or data_dir else nullcontext()


@contextmanager
def opened_store(site: Site, data_dir: Path) -> Iterator[Store]:
    embedded = not site.store.url
    if embedded and not store_directory(data_dir).is_dir():
        raise InputError(f"{data_dir} has no store; give the --data-dir of `rackwatch serve`")
    with closing(open_store(site.store, store_directory(data_dir))) as store:
        if embedded and has_unstored_telemetry(data_dir):
            warn("the newest telemetry may be only in the log; run `rackwatch serve` to store it")
        yield store
