"""Prometheus's Alertmanager. An alert is its labels, and ends by itself unless it is repeated."""

import base64
import logging
import re
import threading
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import Any

from rackwatch.control.adapters.http import Sender, encode, read_secret
from rackwatch.control.adapters.pagers.text import details, headline
from rackwatch.control.adapters.protocols import Refused, TryLater
from rackwatch.core.pages import SERVICE, Page
from rackwatch.core.settings.pagers import AlertmanagerSettings
from rackwatch.core.times import now_ms, to_iso

logger = logging.getLogger(__name__)

LASTS_MS = 7 * 86_400_000  # So long that an outage of Rackwatch does not look like a recovery.
BACKDATED_MS = 5000  # An end that is not yet past by Alertmanager's own clock is ignored.
REPEATED_MS = 15 * 60_000  # How long an end is repeated, for a clock that is further behind.


def _identity(page: Page) -> tuple[str, str, str]:
    return page.key, page.kind, page.severity


class Alertmanager:
    """The pager for a set of Alertmanager instances.

    A page goes to all of them, and is delivered once any one takes it. An update changes only
    annotations, of which Alertmanager notifies nobody.
    """

    def __init__(self, settings: AlertmanagerSettings) -> None:
        self._settings = settings
        self._instances = [
            Sender(f"Alertmanager {url}", f"{url.rstrip('/')}/api/v2/alerts", settings)
            for url in settings.urls
        ]
        # With the time of each end. One is kept until every instance has it, or the alert lapses.
        self._ended: dict[tuple[str, str, str], tuple[Page, int]] = {}
        self._lock = threading.Lock()

    def deliver(self, page: Page) -> None:
        now = now_ms()
        past = now - BACKDATED_MS
        firing, ended = ([], [page]) if page.event == "resolve" else ([page], [])
        was = replace(
            page, kind=page.was_kind or page.kind, severity=page.was_severity or page.severity
        )
        if was != page:
            ended.append(was)
        with self._lock:
            self._ended.pop(_identity(page), None)
            self._ended |= {_identity(each): (each, past) for each in ended}
        self._post([*((each, now + LASTS_MS) for each in firing), *((e, past) for e in ended)])

    def refresh(self, firing: Sequence[Page]) -> None:
        now = now_ms()
        with self._lock:
            # An end wins, since it may have been delivered after `firing` was listed.
            alerts = {_identity(page): (page, now + LASTS_MS) for page in firing} | self._ended
        if not alerts:
            return
        kept_ms = REPEATED_MS if self._post(list(alerts.values())) else LASTS_MS
        with self._lock:
            self._ended = {key: end for key, end in self._ended.items() if now < end[1] + kept_ms}

    def _alert(self, page: Page, end_ms: int) -> dict[str, Any]:
        labels = {"alertname": page.kind, "severity": page.severity, "key": page.key}
        labels |= {"service": SERVICE, "target": page.target, "node": page.node, "rack": page.rack}
        links = {re.sub("[^a-z0-9]", "_", k.lower()) + "_url": url for k, url in page.links.items()}
        alert = {
            "labels": self._settings.labels | {k: value for k, value in labels.items() if value},
            "annotations": {"summary": headline(page), **details(page), **links},
            # A node's clock may be ahead of ours, and a start after the end is refused.
            "startsAt": to_iso(min(page.opened_ms, end_ms, now_ms())),
            "endsAt": to_iso(end_ms),
        }
        return alert | ({"generatorURL": next(iter(links.values()))} if links else {})

    def _login(self) -> tuple[dict[str, str], list[str]]:
        """The header, and the secrets in it."""
        settings = self._settings
        if not (file := settings.token_file or settings.password_file):
            return {}, []
        secret = read_secret(file)
        if settings.token_file:
            return {"Authorization": f"Bearer {secret}"}, [secret]
        pair = base64.b64encode(f"{settings.user}:{secret}".encode()).decode()
        return {"Authorization": f"Basic {pair}"}, [secret, pair]

    def _post(self, alerts: list[tuple[Page, int]]) -> bool:
        """Whether every instance took them. One is enough to notify, and the rest catch up."""
        body, login = encode([self._alert(*alert) for alert in alerts]), self._login()
        with ThreadPoolExecutor(len(self._instances)) as pool:
            posts = [pool.submit(instance.post, body, *login) for instance in self._instances]
        failures: list[Exception] = []
        for post in posts:
            try:
                post.result()
            except (TryLater, Refused) as error:
                failures.append(error)
        if len(failures) == len(posts):
            raise next((each for each in failures if isinstance(each, TryLater)), failures[0])
        for failure in failures:
            logger.warning("%s; another instance took the alerts", failure)
        return not failures
