"""Reloads the site file when it changes, or when asked."""

import logging
import time
from collections.abc import Callable
from pathlib import Path

from rackwatch.core.errors import InputError
from rackwatch.core.settings.site import Site
from rackwatch.models.registry import load_site
from rackwatch.pipeline.workers.runner import PeriodicWorker

logger = logging.getLogger(__name__)

_FIXED_AT_START = ("server", "kafka", "store")
_RETENTION = ("raw_retention_days", "rollup_retention_months")
_POLL_S = 0.5


class SiteWatcher(PeriodicWorker):
    """The worker that reloads the site file.

    A bad file leaves the old settings in force. What is fixed at the start stays as it was, and is
    listed in `needs_restart`.
    """

    def __init__(self, path: Path, apply: Callable[[Site], None]) -> None:
        self._path, self._apply = path, apply
        self._seen = self._loaded = self._stamp()
        self._asked = False
        self.first = load_site(path)
        self._store = self.first.store
        self.reloads = 0
        self.error: str | None = None
        self.needs_restart: list[str] = []

    def ask(self) -> None:
        self._asked = True

    def _stamp(self) -> object:
        try:
            status = self._path.stat()
        except OSError as error:
            return error.errno  # Loading will report it.
        return status.st_ino, status.st_size, status.st_mtime_ns

    def step(self) -> None:
        time.sleep(_POLL_S)
        before, self._seen = self._seen, self._stamp()
        # Half a file can be valid YAML, so a change counts only once the file has stood still.
        if self._seen == before and (self._asked or self._seen != self._loaded):
            self._asked, self._loaded = False, self._seen
            self._reload()

    def _reload(self) -> None:
        try:
            site = load_site(self._path)
        except InputError as error:
            logger.error("keeping the old settings: %s", error)
            self.error = str(error)
            return
        running = {name: getattr(self.first, name) for name in _FIXED_AT_START}
        # A slip in an editor must not delete history, so only a restart shortens retention.
        longest = {
            key: max(getattr(self._store, key), getattr(site.store, key)) for key in _RETENTION
        }
        running["store"] = self._store = self._store.model_copy(update=longest)
        self._apply(site.model_copy(update=running))
        self.needs_restart = [
            f"{name}.{key}"
            for name, section in running.items()
            for key, value in getattr(site, name)
            if value != getattr(section, key)
        ]
        self.error = None
        self.reloads += 1
        logger.info("reloaded %s", self._path)
        if self.needs_restart:
            logger.warning("restart to apply %s", ", ".join(self.needs_restart))
