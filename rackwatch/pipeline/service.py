"""One process's share of the work: a log, a store, and the workers of its roles."""

import logging
import threading
import time
from collections.abc import Callable, Iterable
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any, Literal, Self

from rackwatch.control.adapters.configured import Adapters
from rackwatch.control.drains.capacity import capacity
from rackwatch.control.scheduler_view import SchedulerReading
from rackwatch.core.clock import service_ms
from rackwatch.core.errors import InputError, UnavailableError
from rackwatch.core.frames import is_telemetry
from rackwatch.core.holds import Capacity, Hold
from rackwatch.core.incidents import Incident
from rackwatch.core.records import from_json
from rackwatch.core.settings.base import unknown
from rackwatch.core.settings.site import Site
from rackwatch.core.times import now_ms, to_iso
from rackwatch.core.topology import Topology
from rackwatch.models import unjudged
from rackwatch.pipeline.backpressure import Backpressure
from rackwatch.pipeline.commands import CommandSubmitter
from rackwatch.pipeline.frame_cache import FrameCache
from rackwatch.pipeline.ingest import Ingest
from rackwatch.pipeline.log.protocol import Log
from rackwatch.pipeline.log.sqlite import SqliteLog
from rackwatch.pipeline.remote_write.door import RemoteWrite
from rackwatch.pipeline.store import Store, open_store, operations
from rackwatch.pipeline.watchdog import Health, Watchdog
from rackwatch.pipeline.workers.assembler import AssemblerWorker
from rackwatch.pipeline.workers.controller.worker import SAVED_READING, ControllerWorker
from rackwatch.pipeline.workers.decision_writer import DecisionWriter
from rackwatch.pipeline.workers.detector import DetectorWorker
from rackwatch.pipeline.workers.runner import Runner, Worker
from rackwatch.pipeline.workers.self_metrics import SelfMetrics
from rackwatch.pipeline.workers.site_watcher import SiteWatcher
from rackwatch.pipeline.workers.telemetry_writer import TelemetryWriter
from rackwatch.pipeline.workers.ticker import Ticker
from rackwatch.pipeline.workers.trends import TrendsWorker

logger = logging.getLogger(__name__)

ROLES = ("writer", "detector", "controller", "api")

_LOG_DIRECTORY = "log"
_STOP_TIMEOUT_S = 25


def store_directory(data_dir: Path) -> Path:
    return data_dir / "store"


def has_unstored_telemetry(data_dir: Path) -> bool:
    """Whether a stopped service left its writer anything to do, as a crash does."""
    with closing(SqliteLog(data_dir / _LOG_DIRECTORY)) as log:
        reader = log.reader("telemetry", "writer")
        while polled := reader.poll(0):
            if any(is_telemetry(record.value) for each in polled.values() for record in each):
                return True
    return False


class Service:
    """One Rackwatch process: the owner of its log, store, topology and workers.

    It opens nothing but the site file until `start`, which a `with` block calls. It reloads that
    file when it changes.
    """

    log: Log
    ingest: Ingest
    remote_write: RemoteWrite
    commands: CommandSubmitter

    def __init__(
        self,
        site: Path | Site | None,
        data_dir: Path,
        roles: Iterable[str] = ROLES,
        connect: Callable[[Site], Adapters] = Adapters.build,
    ) -> None:
        """`connect` gives the controller all its ways out: schedulers, pagers and repairs."""
        wanted = set(roles)
        for role in wanted.difference(ROLES):
            raise InputError(unknown("role", role, ROLES))
        self.roles = tuple(role for role in ROLES if role in wanted)
        self.data_dir = data_dir
        self.site_path = site if isinstance(site, Path) else None
        self.watcher = SiteWatcher(site, self.reconfigure) if isinstance(site, Path) else None
        if self.watcher:
            site = self.watcher.first
        self.topology = Topology(site if isinstance(site, Site) else Site())
        self.failure: BaseException | None = None
        self.runners: dict[str, Runner] = {}
        self._connect = connect
        self._started_ms = now_ms()
        self._store: Store | None = None
        self._store_lock, self._site_lock = threading.Lock(), threading.Lock()
        self._followers: list[TelemetryWriter | DetectorWorker | ControllerWorker] = []
        readers = wanted & {"api", "detector", "writer"}
        self._unpack = FrameCache().unpack if len(readers) > 1 else None

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def start(self) -> None:
        if "controller" in self.roles:
            self._warn_if_mute()
        self.log = self._open_kafka() if self.site.kafka.brokers else self._open_sqlite()
        backpressure = Backpressure(self._telemetry_lag)
        self.ingest = Ingest(self.log, lambda: self.topology, backpressure, self._unpack)
        self.remote_write = RemoteWrite(self.log, lambda: self.topology)
        self.commands = CommandSubmitter(self.log, lambda: self.store)
        self._watchdog = Watchdog(self.log, service_ms)
        self.runners = {name: Runner(name, make, self._fail) for name, make in self._workers()}
        for runner in self.runners.values():
            runner.start()

    def _warn_if_mute(self) -> None:
        if not self.site.pagers or not self.site.actions.paging.enabled:
            logger.warning("no pager is set up, so nobody will be told of a fault; see `pagers`")
        if not self.site.heartbeat:
            logger.warning("no heartbeat is set up, so nobody will be told if Rackwatch fails")

    def _open_sqlite(self) -> Log:
        if absent := [role for role in ROLES if role not in self.roles and role != "api"]:
            logger.warning("the log will fill up with work for absent roles: %s", ", ".join(absent))
        return SqliteLog(self.data_dir / _LOG_DIRECTORY, self.site.server.max_backlog_mib * 2**20)

    def _open_kafka(self) -> Log:
        from rackwatch.pipeline.log.kafka import KafkaLog

        if "writer" in self.roles and not self.site.store.url:
            logger.warning("with the embedded store, run no other writer: set store.url to share")
        return KafkaLog(self.site.kafka)

    def _workers(self) -> Iterable[tuple[str, Callable[[], Worker]]]:
        if "writer" in self.roles:
            yield "writer", self._writer
            yield "history", lambda: DecisionWriter(self.log, self.store)
            yield "trends", lambda: TrendsWorker(self.log, self.store, lambda: self.site)
        if "detector" in self.roles:
            detector = partial(DetectorWorker, unpack=self._unpack)
            yield "detector", lambda: self._following_the_site(detector)
            assembler = partial(AssemblerWorker, cache=self.remote_write.cache)
            yield "assembler", lambda: assembler(self.log, self.ingest, self.site)
            yield "ticker", lambda: Ticker(self.log)
        if "controller" in self.roles:
            controller = partial(
                ControllerWorker,
                connect=self._connect,
                recalls=True,
                other_troubles=self._log_troubles,
            )
            yield "controller", lambda: self._following_the_site(controller)
        if self.site.store.url:  # Grafana reads only a server.
            yield "vitals", lambda: SelfMetrics(self.status, lambda: self.store)
        if watcher := self.watcher:
            yield "settings", lambda: watcher

    def _writer(self) -> TelemetryWriter:
        writer = TelemetryWriter(self.log, self.store, self.site.store, unpack=self._unpack)
        with self._site_lock:
            writer.reconfigure(self.site)
            self._followers.append(writer)
        return writer

    def _following_the_site(
        self, shape: Callable[[Log, Site], DetectorWorker | ControllerWorker]
    ) -> Worker:
        with self._site_lock:
            worker = shape(self.log, self.site)
            self._followers.append(worker)
        return worker

    def reload(self) -> None:
        """Has the site file read again soon. Safe in a signal handler."""
        if self.watcher:
            self.watcher.ask()

    def reconfigure(self, site: Site) -> None:
        with self._site_lock:
            self.topology = Topology(site)
            for worker in self._followers:
                worker.reconfigure(site)

    @property
    def site(self) -> Site:
        return self.topology.site

    @property
    def store(self) -> Store:
        """Opened by its first user, so that a store that is down cannot stop the start."""
        with self._store_lock:
            if self._store is None:
                self._store = open_store(self.site.store, store_directory(self.data_dir))
            return self._store

    def capacity(self, by: Literal["rack", "domain"] = "rack") -> list[Capacity]:
        """For the racks of the site file, in its order."""
        return capacity(self.topology, *self.standing(), by)

    def standing(self) -> tuple[list[Hold], list[Incident], SchedulerReading | None]:
        """All that can make a node unfit: holds, incidents, and what the schedulers last said."""
        saved, database = self.log.load(SAVED_READING), self.store.database
        reading = from_json(SchedulerReading, saved) if saved else None
        return operations.open_holds(database), operations.unfitting_incidents(database), reading

    def _telemetry_lag(self) -> int:
        if self.site.kafka.brokers:  # Agents write there directly, past any backpressure of ours.
            return 0
        readers = (self.runners.get(name) for name in ("writer", "detector"))
        return max((reader and reader.lag()) or 0 for reader in readers)

    def _fail(self, error: BaseException) -> None:
        self.failure = self.failure or error

    @property
    def ready(self) -> bool:
        """A worker that waits out an outage counts, as long as telemetry can still be taken."""
        started = all(runner.started for runner in self.runners.values())
        return started and self.failure is None and "log" not in self._log_troubles()

    def _log_troubles(self) -> dict[str, str]:
        """A log that refuses ticks refuses leaks too. The controller would notice only later."""
        ticker = self.runners.get("ticker")
        return (
            {"log": f"no telemetry is taken: {ticker.trouble}"} if ticker and ticker.trouble else {}
        )

    def troubles(self) -> dict[str, str]:
        """Why a critical fault could now go undetected or undelivered, by the part that fails."""
        runner = self.runners.get("controller")
        if runner and runner.trouble:
            return {"controller": f"the controller is waiting: {runner.trouble}"}
        return self._watchdog.troubles(self._own_health()) | self._log_troubles()

    def _own_health(self) -> Health | None:
        worker = (runner := self.runners.get("controller")) and runner.worker
        return worker.health if isinstance(worker, ControllerWorker) else None

    def _counters(self) -> dict[str, int]:
        counters = {f"ingest_{name}": count for name, count in self.ingest.counts.items()}
        for runner in self.runners.values():
            if isinstance(runner.worker, TelemetryWriter):
                counters["stored_samples"] = runner.worker.samples_stored
                counters["values_rejected"] = runner.worker.values_rejected
                counters["frames_set_aside"] = runner.worker.frames_set_aside
            elif isinstance(runner.worker, DetectorWorker):
                counters["judged_rows"] = runner.worker.judged_rows
                counters["late_rows"] = runner.worker.late_rows
            elif isinstance(runner.worker, AssemblerWorker):
                counters["ignored_series"] = runner.worker.ignored_series
            elif isinstance(runner.worker, ControllerWorker):
                counters |= runner.worker.failures
        return counters

    def status(self) -> dict[str, Any]:
        try:
            dead_letters = self.log.dead_letters(10)
        except UnavailableError as error:
            logger.warning("cannot list what was set aside: %s", error)
            dead_letters = []
        watcher = self.watcher
        return {
            "started_at": to_iso(self._started_ms),
            "ready": self.ready,
            "troubles": self.troubles(),
            "coverage": unjudged.describe(
                self._watchdog.coverage(self._own_health()), self.topology
            ),
            "roles": list(self.roles),
            "workers": {
                name: {"lag": runner.lag(), "trouble": runner.trouble}
                for name, runner in self.runners.items()
            },
            "counters": self._counters(),
            "settings": {
                "file": self.site_path and str(self.site_path),
                "reloads": watcher.reloads if watcher else 0,
                "error": watcher and watcher.error,
                "needs_restart": watcher.needs_restart if watcher else [],
            },
            "set_aside": [{"at": to_iso(at), "reason": reason} for at, reason in dead_letters],
        }

    def stop(self) -> None:
        """What a worker has not finished stays in the log for the next start."""
        for runner in self.runners.values():
            runner.stop()
        deadline = time.monotonic() + _STOP_TIMEOUT_S
        stuck = [n for n, r in self.runners.items() if not r.join(deadline - time.monotonic())]
        if stuck:
            self._fail(UnavailableError(f"{', '.join(stuck)} did not stop in {_STOP_TIMEOUT_S} s"))
        elif self._store is not None:
            self._store.close()
        self.log.close()
