"""Runs a service under uvicorn."""

import asyncio
import logging
import signal
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from types import FrameType
from typing import cast

import uvicorn

from rackwatch.api.app import create_app
from rackwatch.api.credentials import Credentials
from rackwatch.api.listener import BACKLOG, allow_many_connections, listen_on, reachable_url, url_of
from rackwatch.api.shortcut import Connection
from rackwatch.api.tokens import is_loopback
from rackwatch.core.errors import InputError, UnavailableError
from rackwatch.pipeline.service import Service

logger = logging.getLogger(__name__)


def serve(
    service: Service,
    listen: str | None = None,
    *,
    on_ready: Callable[[str], None] | None = None,
    stop: threading.Event | None = None,
) -> None:
    """Starts the service and serves it until SIGTERM, SIGINT, `stop` or a worker's failure.

    `on_ready` gets the URL once every worker runs. It must not block.
    """
    stop = stop or threading.Event()
    settings = service.site.server
    credentials = Credentials(settings)
    if service.watcher:
        service.watcher.reload_secrets = credentials.reload
    allow_many_connections()
    with (
        listen_on(listen or settings.listen, has_token=credentials.needs_token) as listener,
        _signals(service, stop),
        ExitStack() as started,
    ):
        url = url_of(listener, has_tls=bool(credentials.tls))
        _settle_links(service, url)  # Before the controller can page.
        started.enter_context(service)
        logger.info("listening on %s, with data in %s", url, service.data_dir)
        if not credentials.tls and not is_loopback(listener.getsockname()[0]):
            logger.warning("tokens cross the network in the clear; set server.tls to encrypt them")
        config = uvicorn.Config(
            create_app(service, credentials),
            http=Connection,
            log_config=None,
            log_level="warning",
            access_log=False,
            proxy_headers=False,
            server_header=False,
            lifespan="off",
            ws="none",
            backlog=BACKLOG,
            timeout_keep_alive=75,
            timeout_graceful_shutdown=5,
        )
        config.load()
        config.ssl = credentials.tls  # Its own would be read from the files only once.
        _Server(config, service, stop, lambda: on_ready and on_ready(url)).run([listener])
    if isinstance(service.failure, InputError | UnavailableError):
        raise service.failure
    if service.failure:
        raise SystemExit(1)  # Its worker has logged the traceback.
    logger.info("stopped")


def _settle_links(service: Service, url: str) -> None:
    settings = service.site.server
    if "api" in service.roles:  # No other process serves the console.
        settings.note_listening(reachable_url(url))
    if "controller" in service.roles and service.site.pagers and not settings.url:
        where = settings.link_url or "no console"
        logger.info("pages link to %s; set server.url to where people reach the service", where)


@contextmanager
def _signals(service: Service, stop: threading.Event) -> Iterator[None]:
    """uvicorn takes SIGINT and SIGTERM while it runs, and then raises them again for these."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    handlers: dict[int, Callable[..., object]] = {
        signal.SIGINT: lambda *_: stop.set(),
        signal.SIGTERM: lambda *_: stop.set(),
        signal.SIGHUP: lambda *_: service.reload(),
    }
    earlier = {number: signal.signal(number, handler) for number, handler in handlers.items()}
    try:
        yield
    finally:
        for number, handler in earlier.items():
            signal.signal(number, handler)


class _Server(uvicorn.Server):
    def __init__(
        self,
        config: uvicorn.Config,
        service: Service,
        stop: threading.Event,
        announce: Callable[[], object],
    ) -> None:
        super().__init__(config)
        self._service, self._stop = service, stop
        self._announce: Callable[[], object] | None = announce

    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        super().handle_exit(sig, frame)
        self._stop.set()

    async def main_loop(self) -> None:
        """Once a second. uvicorn's own wakes ten times as often, which a small site would feel."""
        sleeper, loop = ThreadPoolExecutor(1, "server"), asyncio.get_running_loop()
        # Tick 0 renews the Date header.
        while not (await self.on_tick(0) or self._stop.is_set() or self._service.failure):
            if self._announce and self._service.ready:
                self._announce()
                self._announce = None
            for connection in self.server_state.connections:
                cast(Connection, connection).leave_shortcut()
            await loop.run_in_executor(sleeper, self._stop.wait, 0.1 if self._announce else 1)
