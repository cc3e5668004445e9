"""Takes pages to one pager, on a thread of its own."""

import logging
import threading
import time
from collections.abc import Callable, Iterable

from rackwatch.control.adapters.protocols import Pager, Refused, TryLater
from rackwatch.control.paging.delivery import Delivered
from rackwatch.core.decisions import Delivery
from rackwatch.core.errors import UnavailableError
from rackwatch.core.pages import Page

logger = logging.getLogger(__name__)

REFRESH_S = 60.0
FIRST_RETRY_S, LONGEST_RETRY_S = 1.0, 60.0


class PageQueue:
    """The pages that are on their way to one pager.

    Pages of one key keep their order. Otherwise those that wake someone go first, and a failed one
    last.
    """

    def __init__(
        self, name: str, pager: Pager, firing: Iterable[Page], report: Callable[[Delivered], None]
    ) -> None:
        self.pager = pager
        self._name, self._report = name, report
        self._firing = {page.key: page for page in firing}
        self._queue: list[Delivery] = []
        self._failing: set[str] = set()  # Keys.
        self._changed = threading.Condition()
        self._closed = False
        self._backoff_s = FIRST_RETRY_S
        self._retry_s = self._refresh_s = time.monotonic()
        threading.Thread(target=self._run, name=f"pager {name}", daemon=True).start()

    def add(self, delivery: Delivery) -> None:
        with self._changed:
            self._queue.append(delivery)
            self._changed.notify()

    def close(self) -> None:
        """What is undelivered stays in the controller's state, for whoever comes next."""
        with self._changed:
            self._closed = True
            self._changed.notify()

    def _run(self) -> None:
        while True:
            with self._changed:
                due_s = min(self._refresh_s, self._retry_s) if self._queue else self._refresh_s
                if self._closed:
                    return
                if (wait_s := due_s - time.monotonic()) > 0:
                    self._changed.wait(wait_s)
                    continue
                delivery = self._next() if time.monotonic() < self._refresh_s else None
            if delivery:
                self._deliver(delivery)
            else:
                self._refresh()

    def _next(self) -> Delivery:
        fresh = [each.page for each in self._queue if each.page.key not in self._failing]
        news = [page for page in fresh if page.event in ("trigger", "escalate")]
        urgent = [page for page in news if page.severity == "critical"]
        key = (urgent or fresh or [self._queue[0].page])[0].key
        return next(each for each in self._queue if each.page.key == key)

    def _deliver(self, delivery: Delivery) -> None:
        page, refusal = delivery.page, ""
        try:
            self.pager.deliver(page)
        except Refused as error:
            logger.error("%s refused a page about %r: %s", self._name, page.target, error)
            refusal = str(error) or "refused"
        except Exception as error:  # A bug in one pager must not lose the page, or stop the rest.
            expected = isinstance(error, UnavailableError)
            logger.warning("cannot page %s yet: %s", self._name, error, exc_info=not expected)
            self._put_off(page.key, error.after_s if isinstance(error, TryLater) else None)
            return
        if page.event == "resolve":
            self._firing.pop(page.key, None)
        elif not refusal:
            self._firing[page.key] = page
        with self._changed:
            self._queue.remove(delivery)
            self._failing.discard(page.key)
        self._backoff_s = FIRST_RETRY_S
        self._report(Delivered(delivery.action.id, self._name, refusal))

    def _put_off(self, key: str, after_s: float | None) -> None:
        with self._changed:
            self._queue.sort(key=lambda each: each.page.key == key)
            self._failing.add(key)
        self._retry_s = time.monotonic() + (after_s or self._backoff_s)
        self._backoff_s = min(2 * self._backoff_s, LONGEST_RETRY_S)

    def _refresh(self) -> None:
        try:
            self.pager.refresh(list(self._firing.values()))
        except Exception as error:
            expected = isinstance(error, UnavailableError | Refused)
            logger.warning("cannot refresh %s: %s", self._name, error, exc_info=not expected)
        self._refresh_s = time.monotonic() + REFRESH_S
