"""Periodic jobs: from stored history to arrays, to a model, to findings and the watch list."""

import time
from collections.abc import Callable, Generator, Iterator
from dataclasses import replace

from rackwatch.core.clock import service_ms
from rackwatch.core.decisions import encode_control
from rackwatch.core.devices import owner_of
from rackwatch.core.errors import UnavailableError
from rackwatch.core.findings import Finding, Place
from rackwatch.core.settings.site import Site
from rackwatch.models.engine.scopes import Scopes
from rackwatch.models.registry import all_rules
from rackwatch.models.rule import HistoryRule, RuleSettings
from rackwatch.models.rule_failures import RuleFailures
from rackwatch.models.trends.bad_cards import BAD_CARD
from rackwatch.models.trends.cards import Cards
from rackwatch.models.trends.days import DAY_MS
from rackwatch.models.trends.features import LOOK_BACK_DAYS, Fleet
from rackwatch.models.trends.history import FleetHistory
from rackwatch.models.trends.offenders import MAX_JOB_DAYS
from rackwatch.models.trends.training import Training, train
from rackwatch.models.trends.watch import RULE_OF_THUMB, WatchList, rank
from rackwatch.pipeline.log.protocol import Log
from rackwatch.pipeline.store import Store, cards, gpu_days, inventory, jobs, watchlist
from rackwatch.pipeline.workers.runner import PeriodicWorker

LASTS_INTERVALS = 2.5  # A finding outlives one missed run.

_POLL_S = 0.5
_RETRY_MS = 60_000  # The queries are heavy, so a store in trouble is not asked at once again.
_LOOK_EVERY_MS = 10_000  # For cards that have moved or been marked.
_LOOK_BACK_MS = 900_000  # Inventory that arrives later than this waits for the next interval.
_REST = 20  # After a run for such news, this many times its length passes before another.


class TrendRun:
    """One pass over stored history. Whoever reads the same store concludes the same."""

    def __init__(self, store: Store, site: Site, now_ms: int, back_days: int) -> None:
        self._database = store.database
        self._settings, self._scopes = site.history, Scopes(site)
        today = now_ms // DAY_MS
        first_day = max(0, today + 1 - back_days)
        self.marks = cards.count_marks(self._database)
        self.register = cards.read(self._database, now_ms)
        self._cards, faults, records, _ = self.register
        days = gpu_days.read(self._database, first_day, today, self._cards)
        xids = watchlist.xids(self._database, first_day * DAY_MS)
        job_ends = jobs.ends(self._database, now_ms - MAX_JOB_DAYS * DAY_MS, now_ms)
        self._history = FleetHistory(now_ms, self._cards, days, faults, job_ends, records)
        self.fleet = Fleet(days, faults, xids)

    def findings(self) -> Iterator[Finding]:
        """They have no time yet."""
        failures, now_s = RuleFailures(), self._history.now_ms // 1000
        for rule in all_rules().values():
            if isinstance(rule, HistoryRule):
                yield from failures.guard(rule.name, self._found(rule), [now_s])

    def _place(self, device: str) -> Place:
        hint = self._cards.names.racks.get(owner_of(device), "")
        return self._scopes.topology.place(device, "gpu", hint)

    def _found(self, rule: HistoryRule) -> Iterator[Finding]:
        def settings_of(device: str) -> RuleSettings:
            return self._scopes.settings[self._scopes.of(self._place(device))][rule.name]

        for target, kind, summary, evidence in rule.judge(self._history, settings_of):
            own = settings_of(target)
            if own.mode != "off":
                yield Finding(
                    at_ms=0,
                    rule=rule.name,
                    signal="history",
                    target=target,
                    place=self._place(target),
                    kind=kind,
                    severity=own.severity or "warning",
                    summary=summary,
                    evidence=evidence,
                    shadow=own.mode == "shadow",
                )

    def rank(self) -> WatchList:
        """Makes the watch list, and stores it."""
        model = watchlist.model(self._database) or RULE_OF_THUMB
        size = self._settings.watch_list_size
        ranked = rank(self.fleet, model, size, self._scopes.topology, self._history.now_ms)
        watchlist.save(self._database, ranked)
        return ranked


def running_trends(
    store: Store, site: Site, now_ms: int, back_days: int = LOOK_BACK_DAYS
) -> Generator[TrendRun | None]:
    """Pauses with None while it summarises new rollups, and ends with the run."""
    yield from gpu_days.catch_up(store.database, now_ms // DAY_MS + 1 - back_days)
    yield TrendRun(store, site, now_ms, back_days)


def run_trends(store: Store, site: Site, now_ms: int, back_days: int = LOOK_BACK_DAYS) -> TrendRun:
    return next(filter(None, running_trends(store, site, now_ms, back_days)))


def train_watch_list(store: Store, site: Site, now_ms: int) -> Training:
    """Saves the model if it has earned that, and ranks afresh in any case."""
    found = run_trends(store, site, now_ms, site.history.training_days)
    training = train(found.fleet, site.history, now_ms)
    if training.model:
        watchlist.save(store.database, training.model)
    found.rank()
    return training


class TrendsWorker(PeriodicWorker):
    """The worker that applies the history rules and ranks the watch list, once in each interval.

    Any number may run: a finding bears its interval's start, so repeats have the same id. The
    rules are also applied as soon as a card moves or is marked.
    """

    def __init__(
        self,
        log: Log,
        store: Store,
        site: Callable[[], Site],
        clock: Callable[[], int] = service_ms,
    ) -> None:
        self._log, self._store, self._site, self._clock = log, store, site, clock
        self._findings: list[Finding] = []
        self._run: Iterator[TrendRun | None] | None = None
        self._read_ms = self._published_ms = -1  # The starts of their last intervals.
        self._outage: tuple[int, str] | None = None
        self._said: list[Finding] = []  # Those last published.
        self._cards, self._marks = Cards([]), 0  # As the last run found them.
        self._sightings = inventory.Sightings()
        self._look_ms = 0  # When the next look for news is due.

    def step(self) -> None:
        site, now_ms = self._site(), self._clock()
        start_ms = now_ms - now_ms % (site.history.interval_s * 1000)
        if self._published_ms == self._read_ms == start_ms:
            if now_ms >= self._look_ms:
                self._follow_cards(site, now_ms)
            time.sleep(_POLL_S)
            return
        try:
            if self._read_ms != start_ms:
                self._read_store(site, now_ms, start_ms)
        finally:  # An outage of the store mends no GPU, so what was last found is said again.
            if self._run is None and self._published_ms != start_ms:
                self._publish(start_ms, site.history.interval_s)
                self._published_ms = start_ms

    def _read_store(self, site: Site, now_ms: int, start_ms: int) -> None:
        if self._outage and 0 <= now_ms - self._outage[0] < _RETRY_MS:
            raise UnavailableError(self._outage[1])
        run, self._run = self._run or running_trends(self._store, site, now_ms), None
        try:
            if (found := next(run)) is None:
                self._run = run
                return
            self._take(found)
            self._published_ms, self._look_ms = -1, now_ms + _LOOK_EVERY_MS
            cards.keep_readings(self._store.database, found.register)
            found.rank()
        except UnavailableError as error:
            self._outage = now_ms, str(error)
            raise
        self._read_ms = start_ms

    def _take(self, found: TrendRun) -> None:
        self._findings = list(found.findings())
        self._cards, self._marks = found.register.cards, found.marks

    def _follow_cards(self, site: Site, now_ms: int) -> None:
        """What this finds is dated now, or a `clear` earlier in the interval would cover it."""
        database, self._look_ms = self._store.database, now_ms + _LOOK_EVERY_MS
        with self._sightings.new(database, now_ms - _LOOK_BACK_MS) as seen:
            moved = any(self._cards.is_news(node, gpu) for node, gpu in seen)
            if moved or cards.count_marks(database) != self._marks:
                self._take(TrendRun(self._store, site, now_ms, LOOK_BACK_DAYS))
                self._look_ms += _REST * (self._clock() - now_ms)
                self._publish(now_ms, site.history.interval_s)

    def _publish(self, at_ms: int, interval_s: int) -> None:
        """A person who has cleared a card need not wait for its finding to expire."""
        lasts_s, keys = LASTS_INTERVALS * interval_s, {each.key for each in self._findings}
        over = (each for each in self._said if each.rule == BAD_CARD and each.key not in keys)
        news = (*self._findings, *(replace(each, firing=False) for each in over))
        dated = (replace(each, at_ms=at_ms, lasts_s=lasts_s) for each in news)
        if messages := [("", encode_control(finding)) for finding in dated]:
            self._log.append("control", messages)
        self._said = self._findings
