"""History in ClickHouse, embedded or on a server. docs/store.md describes the tables."""

from rackwatch.pipeline.store.incidents import MAX_PAGE, ResultPage
from rackwatch.pipeline.store.samples.series import MAX_POINTS
from rackwatch.pipeline.store.store import Store, open_store

__all__ = ["MAX_PAGE", "MAX_POINTS", "ResultPage", "Store", "open_store"]
