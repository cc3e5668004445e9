"""Reloads the site file and the server's secrets when they change, or when asked."""

import logging
import time
from collections.abc import Callable
from pathlib import Path

from rackwatch.core.errors import InputError
from rackwatch.core.settings.server import ServerSettings
from rackwatch.core.settings.site import Site
from rackwatch.core.watched_files import WatchedFiles
from rackwatch.models.registry import load_site
from rackwatch.pipeline.workers.runner import PeriodicWorker

logger = logging.getLogger(__name__)

_FIXED_AT_START = ("server", "kafka", "store")
_ACCESS = ("token_file", "tokens", "proxy")
_RETENTION = ("raw_retention_days", "rollup_retention_months")
_POLL_S = 0.5


class SiteWatcher(PeriodicWorker):
    """The worker that reloads the site file, and has the tokens and the certificate read again.

    A bad site file leaves the old settings in force. What is fixed at the start stays as it was,
    and is listed in `needs_restart`.
    """

    def __init__(self, path: Path, apply: Callable[[Site], None]) -> None:
        self._path, self._apply = path, apply
        self._site_file = WatchedFiles(lambda: [path])
        self.first = load_site(path)
        self._store, self._server = self.first.store, self.first.server
        self._secret_files = WatchedFiles(lambda: self._server.secret_files)
        self._site_error = self._secrets_error = ""
        self.reload_secrets: Callable[[ServerSettings], None] = lambda _: None
        self.reloads = 0
        self.needs_restart: list[str] = []

    @property
    def error(self) -> str | None:
        return "\n".join(filter(None, (self._site_error, self._secrets_error))) or None

    def ask(self) -> None:
        self._site_file.asked = self._secret_files.asked = True

    def step(self) -> None:
        time.sleep(_POLL_S)
        if self._site_file.are_due():
            self._reload()
        # On their own too, so that a slip in the site file cannot keep a token alive.
        if self._secret_files.are_due():
            self._reload_secrets()

    def _reload_secrets(self) -> None:
        try:
            self.reload_secrets(self._server)
        except InputError as error:
            if str(error) != self._secrets_error:
                logger.error("%s", error)
            self._secrets_error = str(error)
        else:
            self._secrets_error = ""

    def _reload(self) -> None:
        try:
            site = load_site(self._path)
        except InputError as error:
            logger.error("keeping the old settings: %s", error)
            self._site_error = str(error)
            return
        running = {name: getattr(self.first, name) for name in _FIXED_AT_START}
        # A slip in an editor must not delete history, so only a restart shortens retention.
        longest = {
            key: max(getattr(self._store, key), getattr(site.store, key)) for key in _RETENTION
        }
        running["store"] = self._store = self._store.model_copy(update=longest)
        # A listener can change its certificate, but not whether it has one.
        live = (*_ACCESS, "tls") if self._server.tls and site.server.tls else _ACCESS
        access = {key: getattr(site.server, key) for key in live}
        running["server"] = self._server = self._server.model_copy(update=access)
        self._reload_secrets()
        self._apply(site.model_copy(update=running))
        self.needs_restart = [
            f"{name}.{key}"
            for name, section in running.items()
            for key, value in getattr(site, name)
            if value != getattr(section, key)
        ]
        self._site_error = ""
        self.reloads += 1
        logger.info("reloaded %s", self._path)
        if self.needs_restart:
            logger.warning("restart to apply %s", ", ".join(self.needs_restart))
