"""Moves the controller's decisions from the control log into the store."""

import logging
from collections import deque

from rackwatch.core.decisions import RECALLING, Decision, decode_control, encode_control
from rackwatch.core.errors import InputError, UnavailableError
from rackwatch.pipeline.log.protocol import Log, Record
from rackwatch.pipeline.store import Store, operations

logger = logging.getLogger(__name__)

POLL_S = 0.5


class DecisionWriter:
    """The worker that stores the controller's decisions.

    It commits its place in the log only once they are stored, so a crash may repeat some but loses
    none.
    """

    def __init__(self, log: Log, store: Store) -> None:
        self._log = log
        self._store = store
        self._reader = log.reader("control", "history")
        self._decisions: list[Decision] = []
        self._refused: deque[tuple[bytes, str]] = deque()
        self._polled_to: dict[int, int] = {}

    def step(self) -> None:
        if not self._polled_to:
            for partition, records in self._reader.poll(POLL_S).items():
                for record in records:
                    self._take(partition, record)
        self._checkpoint()

    def lag(self) -> int:
        """Records that are not yet stored."""
        return self._reader.lag() + len(self._decisions)

    def close(self) -> None:
        try:
            self._checkpoint()
        except UnavailableError as error:
            logger.warning("The last decisions stay in the log for the next start: %s", error)
        finally:
            self._reader.close()

    def _take(self, partition: int, record: Record) -> None:
        try:
            if isinstance(decision := decode_control(record.value), Decision):
                self._decisions.append(decision)
        except InputError as error:
            self._refused.append((record.value, str(error)))
        self._polled_to[partition] = record.offset + 1

    def _checkpoint(self) -> None:
        # This comes before any of a new log's decisions is stored, so it tells only of the old.
        if any(each.marks.get(RECALLING, {}).get("") for each in self._decisions):
            recollection = operations.recollect(self._store.database)
            self._log.append("control", [("", encode_control(recollection))])
        incidents = [each for decision in self._decisions for each in decision.incidents.values()]
        actions = [each for decision in self._decisions for each in decision.actions.values()]
        if incidents or actions:
            self._store.write_decisions(incidents, actions)
        if any(each.holds or each.silences or each.receipts for each in self._decisions):
            operations.write(self._store.database, self._decisions)
        self._decisions = []
        while self._refused:
            self._log.set_aside(*self._refused[0])
            logger.warning("Set a control record aside: %s", self._refused.popleft()[1])
        held = self._reader.partitions()
        if safe := {p: offset for p, offset in self._polled_to.items() if p in held}:
            self._reader.commit(safe)
        self._polled_to = {}
