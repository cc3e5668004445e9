"""The store as the rest of Rackwatch sees it."""

import logging
import threading
from collections.abc import Collection, Iterable, Iterator, Sequence
from pathlib import Path

import pyarrow as pa

from rackwatch.core.blocks import Block
from rackwatch.core.clock import service_ms
from rackwatch.core.devices import DeviceKind
from rackwatch.core.errors import UnavailableError
from rackwatch.core.incidents import Action, Incident
from rackwatch.core.job_history import Job
from rackwatch.core.names import Listing
from rackwatch.core.records import Event, Inventory, Item
from rackwatch.core.settings.storage import StoreSettings
from rackwatch.core.topology import Topology
from rackwatch.pipeline.store import (
    evidence,
    hours,
    incidents,
    jobs,
    places,
    retention,
    rollups,
    spellings,
)
from rackwatch.pipeline.store.database import Database
from rackwatch.pipeline.store.engines import Embedded, Server
from rackwatch.pipeline.store.incidents import ResultPage
from rackwatch.pipeline.store.migrate import migrate
from rackwatch.pipeline.store.retention import Horizons
from rackwatch.pipeline.store.rollup_totals import RollupTotals
from rackwatch.pipeline.store.samples import points, scan, series, write
from rackwatch.pipeline.store.samples.layouts import Tables
from rackwatch.pipeline.store.samples.points import Wanted
from rackwatch.pipeline.store.samples.read import Selection
from rackwatch.pipeline.store.samples.write import Touched

logger = logging.getLogger(__name__)


class Store:
    """The history of telemetry and decisions, in ClickHouse.

    Every write is safe to repeat. Safe to share between threads. Any method may raise
    `UnavailableError`.
    """

    def __init__(self, database: Database) -> None:
        self._database = database
        self._migrated: Tables | None = None
        self._migration_lock = threading.Lock()

    @property
    def _tables(self) -> Tables:
        """Migrates at first use, since the service must be able to start while a server is down."""
        if self._migrated is None:
            with self._migration_lock:
                if self._migrated is None:
                    migrate(self._database)
                    self._migrated = Tables(self._database)
        return self._migrated

    @property
    def database(self) -> Database:
        """For Rackwatch's own queries. SQL from outside must never reach it."""
        return self._tables.database

    def write(self, items: Sequence[Item], totals: RollupTotals | None = None) -> Touched:
        """Durably stores samples, events and inventory, and says what now needs `roll_up`."""
        write.write_events(self.database, [item for item in items if isinstance(item, Event)])
        inventories = [item for item in items if isinstance(item, Inventory)]
        write.write_inventory(self.database, inventories)
        jobs.write_ends(self.database, inventories)
        blocks = [item for item in items if isinstance(item, Block)]
        try:
            return write.write_samples(self._tables, blocks, totals)
        except BaseException:
            if totals:  # They count rows that may not be stored.
                totals.minutes.clear()
            raise

    def settle_names(
        self, listing: Listing, spelt: Collection[str], inventories: Iterable[Inventory]
    ) -> dict[str, str]:
        """The name to store under, for each spelling of a node, rack or CDU."""
        return spellings.settle(self.database, listing, spelt, inventories)

    def names(self, listing: Listing) -> dict[str, str]:
        """The name of every spelling that has history."""
        spelt = [each for (each,) in self.database.rows("SELECT DISTINCT spelling FROM spellings")]
        return spellings.known(self.database, listing, spelt).settled

    def roll_up(self, touched: Touched, totals: RollupTotals | None = None) -> None:
        for _ in self.rolling_up(touched, totals):
            pass

    def rolling_up(self, touched: Touched, totals: RollupTotals | None = None) -> Iterator[None]:
        """`roll_up` in short pieces, for a caller that has other work to do between them."""
        minutes = totals.minutes if totals else {}
        totalled = {at_ms: minutes.pop(at_ms) for at_ms in touched if at_ms in minutes}
        return rollups.roll_up(self._tables, touched, totalled)

    def roll_up_hours(self) -> None:
        """Has every hour take in its changes so far, at once. A writer does so bit by bit."""
        for hour_ms in hours.waiting(self.database):
            for _ in hours.roll_up(self.database, hour_ms):
                pass

    def write_places(self, topology: Topology) -> None:
        places.write(self.database, topology)

    def write_decisions(self, changed: Sequence[Incident], actions: Sequence[Action]) -> None:
        incidents.write(self.database, changed, actions)

    def keep_evidence(self, opened_before_ms: int, topology: Topology) -> bool:
        """Copies the evidence of one incident that lacks it. False if there was none."""
        return evidence.keep_next(self._tables, opened_before_ms, topology)

    def sample_times_ms(self) -> list[int]:
        """One or more times in each hour that has samples, among them the hour's newest."""
        return retention.held_ms(self._tables, self._tables.raw)

    def horizons(self, settings: StoreSettings, now_ms: int) -> Horizons:
        """What has expired, by both the clock and the data."""
        return retention.horizons(self._tables, settings, now_ms)

    def expire(self, raw_before_ms: int, rollups_before_ms: int, vitals_before_ms: int = 0) -> None:
        """Drops old data, but no samples that are still to be kept as evidence."""
        raw_before_ms = min(raw_before_ms, evidence.needed_from_ms(self.database))
        before = Horizons(raw_before_ms, rollups_before_ms, vitals_before_ms)
        retention.drop_expired(self._tables, before)

    def series(
        self, device: str, metric: str, start_ms: int, end_ms: int, step_s: float | None = None
    ) -> list[tuple[int, float]]:
        """Points from start to end, both included: one for each instant, or each step's mean."""
        devices = spellings.of_devices(self.database, [device])
        return series.read(self._tables, devices, metric, start_ms, end_ms, step_s, service_ms())

    def metrics(self) -> list[tuple[DeviceKind, str]]:
        """Those that the raw samples have, each with its kind of device."""
        found = self.database.rows("SELECT DISTINCT kind, arrayJoin(metrics) FROM layouts")
        return [(kind, metric) for kind, metric in found]

    def points(self, wanted: Wanted, max_points: int, timeout_s: float) -> pa.Table:
        """One metric of many devices: `device`, `time_ms` and `value`, in no order."""
        return points.read(self._tables, wanted, max_points, timeout_s)

    def spreads(self, wanted: Wanted, timeout_s: float) -> pa.Table:
        """Each `device` and `metric`, with lists of each step's `min`, `max`, `sum` and `count`."""
        return points.read_spreads(self._tables, wanted, timeout_s)

    def increases(self, wanted: Wanted, timeout_s: float) -> pa.Table:
        """As `points`, of several counters, with `metric` and `increase` for `value`."""
        return points.read_increases(self._tables, wanted, timeout_s)

    def minutes(self, wanted: Wanted, timeout_s: float) -> pa.Table:
        """As `spreads`, with `heard`: for each hour, a bit for each minute with a reading."""
        return points.read_minutes(self._tables, wanted, timeout_s)

    def history(self, start_ms: int, end_ms: int, owners: Sequence[str] = ()) -> Iterator[Item]:
        """The inventory that stood at start, then all up to just before end, in slices of time."""
        selection = Selection.of_owners(
            start_ms, end_ms, spellings.of_devices(self.database, owners)
        )
        yield from scan.standing_inventory(self._tables, selection)
        yield from scan.read(self._tables, selection)

    def evidence(self, incident_id: str, topology: Topology) -> Iterator[Item]:
        """The samples and events around an incident's opening; nothing for an unknown id."""
        return evidence.read(self._tables, incident_id, topology)

    def incidents(
        self,
        limit: int = 100,
        cursor: str | None = None,
        open_only: bool = False,
        shadow: bool = False,
        kind: str | None = None,
        target: str | None = None,
        node: str | None = None,
        job: str | None = None,
    ) -> ResultPage[Incident]:
        """Newest first, without merged ones. `shadow` lists shadow incidents in place of real."""
        targets, nodes = (
            None if name is None else spellings.of_devices(self.database, [name])
            for name in (target, node)
        )
        return incidents.list_incidents(
            self.database, limit, cursor, open_only, shadow, kind, targets, nodes, job
        )

    def job(self, name: str) -> Job | None:
        return jobs.find(self.database, name)

    def incident(self, incident_id: str) -> Incident | None:
        return incidents.find(self.database, incident_id)

    def actions(
        self, limit: int = 100, cursor: str | None = None, incident: str | None = None
    ) -> ResultPage[Action]:
        """Newest first."""
        return incidents.list_actions(self.database, limit, cursor, incident)

    def ping(self) -> None:
        """Raises `UnavailableError` unless the store answers."""
        self.database.rows("SELECT 1")

    def close(self) -> None:
        self._database.close()


def open_store(settings: StoreSettings, directory: Path) -> Store:
    """Raises `InputError` for what a person must mend. A store that is only down still opens."""
    engine = Server(settings) if settings.url else Embedded(settings, directory)
    store = Store(Database(engine, settings))
    try:
        store.ping()
    except UnavailableError as error:
        logger.warning("%s", error)
    except BaseException:
        store.close()
        raise
    return store
