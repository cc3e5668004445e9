"""Where the API meets the controller, which may run in another process."""

import logging
import time
from collections.abc import Callable

from rackwatch.core.commands import Command, Receipt
from rackwatch.core.decisions import encode_control
from rackwatch.core.errors import UnavailableError
from rackwatch.pipeline.log.protocol import Log
from rackwatch.pipeline.store import Store
from rackwatch.pipeline.store.operations import find_receipt

logger = logging.getLogger(__name__)

_POLL_S = 0.05


class CommandSubmitter:
    """The sender of operators' commands to the controller.

    A command goes in through the control log and its receipt comes back through the store, so a
    command, a pause above all, takes effect even while its outcome cannot be read. Only the command
    is written: what follows from it is for the controller to decide. Safe to share between threads.
    """

    def __init__(self, log: Log, store: Callable[[], Store]) -> None:
        self._log, self._store = log, store

    def send(self, command: Command) -> None:
        """Returns once the command is durable."""
        self._log.append("control", [("", encode_control(command))])

    def submit(self, command: Command, wait_s: float = 5) -> Receipt | None:
        """Blocks for the outcome. None means that the command is durable but not yet answered."""
        self.send(command)
        deadline_s = time.monotonic() + wait_s
        try:
            database = self._store().database
            while not (receipt := find_receipt(database, command.id)):
                if time.monotonic() >= deadline_s:
                    return None
                time.sleep(_POLL_S)
        except UnavailableError as error:
            logger.warning("cannot read the outcome of command %s: %s", command.id, error)
            return None
        return receipt
