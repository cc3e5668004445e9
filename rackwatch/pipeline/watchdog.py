"""Whether the service as a whole could detect and deliver a critical fault, and if not, why."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field

from rackwatch.core.coverage import Coverage
from rackwatch.core.errors import InputError, UnavailableError
from rackwatch.core.records import from_json
from rackwatch.pipeline.log.protocol import Log

SAVED_HEALTH = "health"
SAVE_EVERY_MS = 30_000
STUCK_MS = 90_000

_CACHE_S = 5


@dataclass(frozen=True, slots=True)
class Health:
    """The leading controller's word on itself. It says nothing while it is stuck."""

    at_ms: int
    troubles: dict[str, str]  # By the part that is failing.
    coverage: Coverage = field(default_factory=Coverage)


class Watchdog:
    """The reader of the controller's health, for any process of the service."""

    def __init__(self, log: Log, clock_ms: Callable[[], int]) -> None:
        self._log, self._clock_ms = log, clock_ms
        self._saved: Health | None = None
        self._loaded_s = -float("inf")

    def troubles(self, own: Health | None) -> dict[str, str]:
        """`own` is from this process's controller, if that leads."""
        try:
            health = own or self._load()
        except (UnavailableError, InputError) as error:
            return {"controller": f"the controller's health cannot be read: {error}"}
        if health is None:
            return {"controller": "no controller has run yet"}
        if (idle_ms := self._clock_ms() - health.at_ms) > STUCK_MS:
            return {"controller": f"the controller has done nothing for {idle_ms // 1000} s"}
        return health.troubles

    def coverage(self, own: Health | None) -> Coverage:
        """As of the last call of `troubles`, which says so if that is out of date."""
        health = own or self._saved
        return health.coverage if health else Coverage()

    def _load(self) -> Health | None:
        if time.monotonic() - self._loaded_s >= _CACHE_S:
            saved = self._log.load(SAVED_HEALTH)
            self._saved = from_json(Health, saved) if saved else None
            self._loaded_s = time.monotonic()
        return self._saved
