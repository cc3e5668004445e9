"""Where the API meets the controller, which may run in another process: `service.desk`.

Commands go in through the control log. The controller's answers come back through the store, so
a command, a pause above all, takes effect even while its outcome cannot be read.
"""

import logging
import time
from collections.abc import Callable
from typing import Literal

from rackwatch.control.cluster_view import SchedulerReading
from rackwatch.control.drains.capacity import capacity
from rackwatch.core.commands import Command, Receipt
from rackwatch.core.decisions import encode_control
from rackwatch.core.devices import owner_of
from rackwatch.core.errors import UnavailableError
from rackwatch.core.frames import encode_record
from rackwatch.core.holds import Capacity, Hold, Silence
from rackwatch.core.records import Event, from_json
from rackwatch.core.times import now_ms
from rackwatch.core.topology import Topology
from rackwatch.pipeline.log.protocol import Log
from rackwatch.pipeline.store import ResultPage, Store, operations
from rackwatch.pipeline.workers.controller.worker import SAVED_READING

logger = logging.getLogger(__name__)

_POLL_S = 0.05


class Desk:
    """Safe to share between threads. Any method may raise `UnavailableError`."""

    def __init__(
        self, log: Log, store: Callable[[], Store], topology: Callable[[], Topology]
    ) -> None:
        self._log, self._store, self._topology = log, store, topology

    def submit(self, command: Command, wait_s: float = 5) -> Receipt | None:
        """Blocks for the outcome. None means that the command is durable but not yet answered."""
        self._log.append("control", [("", encode_control(command))])
        if command.verb == "clear":
            key = self._topology().log_key(owner_of(command.target))
            details = {"who": command.who}
            event = Event(command.at_ms, command.target, "operator.cleared", command.why, details)
            self._log.append("telemetry", [(key, encode_record(event))])
        deadline = time.monotonic() + wait_s
        try:
            while not (receipt := self.receipt(command.id)) and time.monotonic() < deadline:
                time.sleep(_POLL_S)
        except UnavailableError as error:
            logger.warning("cannot read the outcome of command %s: %s", command.id, error)
            return None
        return receipt

    def receipt(self, command_id: str) -> Receipt | None:
        return operations.find_receipt(self._store().database, command_id)

    def audit(
        self,
        limit: int = 100,
        cursor: str | None = None,
        target: str | None = None,
        verb: str | None = None,
    ) -> ResultPage[Receipt]:
        """Newest first. Verdicts on an incident are here, with its id as their target."""
        return operations.list_audit(self._store().database, limit, cursor, target, verb)

    def holds(
        self,
        limit: int = 100,
        cursor: str | None = None,
        open_only: bool = True,
        target: str | None = None,
    ) -> ResultPage[Hold]:
        """Newest first."""
        return operations.list_holds(self._store().database, limit, cursor, open_only, target)

    def silences(
        self, limit: int = 100, cursor: str | None = None, open_only: bool = True
    ) -> ResultPage[Silence]:
        """Those made by command, newest first. The site file's are `site.actions.maintenance`."""
        after_ms = now_ms() if open_only else 0
        return operations.list_silences(self._store().database, limit, cursor, after_ms)

    def pause(self) -> Receipt | None:
        """The pause that is in force, if one is."""
        return operations.find_pause(self._store().database)

    def capacity(self, by: Literal["rack", "domain"] = "rack") -> list[Capacity]:
        """For the racks of the site file, in its order."""
        saved = self._log.load(SAVED_READING)
        reading = from_json(SchedulerReading, saved) if saved else None
        database = self._store().database
        holds, incidents = operations.open_holds(database), operations.silent_incidents(database)
        return capacity(self._topology(), holds, incidents, reading, by)
