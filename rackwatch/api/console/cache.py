"""Answers that all viewers share."""

import threading
import time
from collections import OrderedDict
from collections.abc import Callable
from typing import Generic, TypeVar

from fastapi import HTTPException

T = TypeVar("T")


class Cache(Generic[T]):
    """However many people watch, one makes the answer and the rest share it.

    Answers that are slow to make last longer, so that watchers ease off a busy store. One slow
    answer alone does not: the first after a start is slow, and the soonest out of date.
    """

    def __init__(self, lasts_s: float, make: Callable[[str], T]) -> None:
        self._lasts_s, self._make = lasts_s, make
        self._kept: OrderedDict[str, tuple[float, T]] = OrderedDict()
        self._lock = threading.Lock()
        self._took_s = 0.0

    def get(self, key: str = "") -> T:
        # Waiting has an end, so that a hung store cannot use up the threads that commands need.
        if not self._lock.acquire(timeout=10):
            raise HTTPException(503, "the store is slow to answer")
        try:
            began = time.monotonic()
            if key not in self._kept or self._kept[key][0] < began:
                value, ended = self._make(key), time.monotonic()
                eased_s = min(10 * (ended - began), 10 * self._took_s, 30)
                self._kept[key] = ended + max(self._lasts_s, eased_s), value
                self._took_s = ended - began
            self._kept.move_to_end(key)
            if len(self._kept) > 32:
                self._kept.popitem(last=False)
            return self._kept[key][1]
        finally:
            self._lock.release()
