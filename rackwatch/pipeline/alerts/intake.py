"""The door of the control log for a site's own alerts."""

import logging
import threading
from collections import OrderedDict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from typing import NamedTuple

from rackwatch.collectors.formats.series import jobs_of
from rackwatch.core.clock import service_ms
from rackwatch.core.decisions import encode_control
from rackwatch.core.devices import owner_of
from rackwatch.core.errors import LimitError
from rackwatch.core.findings import Finding, stable_id
from rackwatch.core.pages import ALERT_RULE
from rackwatch.core.scopes import SenderScope
from rackwatch.core.settings.alerts import AlertSettings
from rackwatch.core.topology import Topology
from rackwatch.pipeline.alerts.notifications import Notification, SiteAlert
from rackwatch.pipeline.alerts.targets import SITE, Target, Targets, identity_of
from rackwatch.pipeline.log.protocol import Log
from rackwatch.pipeline.store.database import Database

logger = logging.getLogger(__name__)

MAX_ALERTS = 10_000
OVERTAKEN_MS = 300_000  # A copy from a retry, or from another instance, is no later than this.


@dataclass(slots=True)
class Taken:
    """What became of one notification's alerts."""

    alerts: int = 0
    ignored: int = 0  # Our own, and copies that later news has overtaken.
    refused: list[str] = field(default_factory=list)


class _News(NamedTuple):
    heard_ms: int
    firing: bool
    start_ms: int


class AlertIntake:
    """The writer of a finding for each alert, and of its withdrawal for each resolve.

    A finding's key follows from the alert's labels, so any process can end what another began.
    Each repeat renews the finding, which lapses without one. Safe to share between threads.
    """

    def __init__(
        self,
        log: Log,
        database: Callable[[], Database],
        topology: Callable[[], Topology],
        clock_ms: Callable[[], int] = service_ms,
    ) -> None:
        self._log, self._database, self._topology = log, database, topology
        self._clock_ms = clock_ms
        self._latest: OrderedDict[str, _News] = OrderedDict()  # By alert, oldest first.
        self._lock = threading.Lock()

    def take(self, sent: Notification, scope: SenderScope | None = None) -> Taken:
        """Returns once the findings are durable."""
        if len(sent.alerts) > MAX_ALERTS:
            raise LimitError(f"a notification has at most {MAX_ALERTS} alerts; see `group_by`")
        topology, taken = self._topology(), Taken()
        theirs = [(each, identity_of(each)) for each in sent.alerts if not each.is_ours]
        targets = Targets(topology, self._database, (identity for _, identity in theirs))
        allowed: list[tuple[SiteAlert, list[Target]]] = []
        for alert, identity in theirs:
            target = targets.of(identity)
            if error := scope and scope.objection(owner_of(target.name), target.place, topology):
                taken.refused.append(str(error))
            else:
                allowed.append((alert, [target] if alert.firing else targets.ever_of(identity)))
        if taken.refused:
            logger.warning("refused %d alerts: %s", len(taken.refused), taken.refused[0])
        taken.alerts = self._keep(sent, allowed, topology.site.alerts)
        taken.ignored = len(sent.alerts) - taken.alerts - len(taken.refused)
        return taken

    def _keep(
        self,
        sent: Notification,
        allowed: list[tuple[SiteAlert, list[Target]]],
        settings: AlertSettings,
    ) -> int:
        with self._lock:
            now_ms = self._clock_ms()
            self._forget_before(now_ms - OVERTAKEN_MS)
            news = [(alert, on) for alert, on in allowed if not self._is_overtaken(alert)]
            findings = [_finding(a, target, settings, now_ms) for a, on in news for target in on]
            if news or sent.truncated:
                findings.append(_truncation(sent, settings, now_ms))
                self._log.append("control", [("", encode_control(each)) for each in findings])
            for alert, _ in news:
                self._latest[alert.identity] = _News(now_ms, alert.firing, alert.start_ms)
                self._latest.move_to_end(alert.identity)
        return len(news)

    def _forget_before(self, at_ms: int) -> None:
        while self._latest and next(iter(self._latest.values())).heard_ms < at_ms:
            self._latest.popitem(last=False)

    def _is_overtaken(self, alert: SiteAlert) -> bool:
        """Whether it fires after its own resolve, or resolves after it has begun again."""
        latest = self._latest.get(alert.identity)
        if not latest or latest.firing == alert.firing:
            return False
        if alert.firing:
            return 0 < alert.start_ms <= latest.start_ms
        return 0 < alert.end_ms < latest.start_ms and alert.start_ms < latest.start_ms


def _fits(kind: str, patterns: Iterable[str]) -> bool:
    return any(fnmatchcase(kind, pattern) for pattern in patterns)


def _finding(alert: SiteAlert, target: Target, settings: AlertSettings, now_ms: int) -> Finding:
    """It is dated by its arrival, since Alertmanager says that it is so now."""
    kind = alert.kind
    finding = Finding(
        at_ms=now_ms,
        rule=ALERT_RULE,
        signal=f"alert.{alert.identity}",
        target=target.name,
        place=target.place,
        kind=kind,
        severity=settings.severity_of(alert.labels.get("severity", "")),
        summary=alert.summary,
        evidence=alert.evidence,
        jobs=jobs_of(alert.labels) if "/" in target.name else (),
        lasts_s=settings.lasts_s,
        shadow=_fits(kind, settings.shadow),
        drains=_fits(kind, settings.drain) and target.is_certain,
        has_namesake=target.has_namesake,
    )
    return finding if alert.firing else replace(finding, firing=False, evidence={})


def _truncation(sent: Notification, settings: AlertSettings, now_ms: int) -> Finding:
    """What was left out is not known to be healthy. The group's next whole list withdraws it."""
    return Finding(
        at_ms=now_ms,
        rule=ALERT_RULE,
        signal=f"truncated.{stable_id(sent.receiver, sent.group)}",
        target=SITE.name,
        place=SITE.place,
        kind="site.alerts_truncated",
        severity="warning",
        summary=f"Alertmanager left {sent.truncated} alerts out of a notification, so Rackwatch "
        f"does not know of them; remove `max_alerts` from its receiver {sent.receiver!r}.",
        evidence={"left_out": sent.truncated},
        firing=sent.truncated > 0,
        lasts_s=settings.lasts_s,
        drains=False,
    )
