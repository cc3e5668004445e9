"""The runtime for a partition of the log, where ticks tell when everything arrived."""

from collections.abc import Iterator
from dataclasses import replace
from typing import cast

import numpy as np

from rackwatch.core.findings import Dating, DetectorOutput, Finding, Place, Renewal
from rackwatch.core.job_summaries import BEAT_S, JobSummary
from rackwatch.core.names import Names
from rackwatch.core.records import Event, Inventory
from rackwatch.core.settings.site import Site
from rackwatch.core.times import LATEST_MS
from rackwatch.models.engine import clocks
from rackwatch.models.engine.dating import doubt_if_spliced
from rackwatch.models.engine.expiry import expire
from rackwatch.models.engine.intake import JUDGED, MAX_WAIT_TICKS, Rows, take_old_leaks
from rackwatch.models.engine.runtime import Runtime
from rackwatch.models.engine.state import State
from rackwatch.models.engine.table import OWNERS
from rackwatch.models.engine.urgency import Urgency
from rackwatch.models.jobs.judge import LASTS_S
from rackwatch.models.rules.presence import SilentSettings

SETTLE_MS = 1500  # How long a second stays open, so that the nodes of a rack line up.
EXPIRE_EVERY_TICKS = 300
JOBS_EVERY_TICKS = 5  # Also how long a beat stays open, so that the partitions of a job line up.

_MET = f"{JUDGED} met"
_PARKED = "parked"  # An owner that has been found silent, and needs no judging until it speaks.


class LiveRuntime(Runtime):
    """The detectors of one partition of the log, judged at those ticks that `Urgency` picks.

    Owners are heard by time of arrival, so neither a wrong clock nor a backlog looks like silence.
    Every finding that leaves has its `dating`, and none leaves before that is known.
    """

    _live = True
    _checked_names: Names | None = None

    def __init__(self, site: Site, state: State | None = None) -> None:
        super().__init__(site, state)
        # For the caller to take, and bring to the `add_summary` of each job's one judge.
        self.summaries: list[JobSummary] = []

    def _follow(self, site: Site) -> None:
        super()._follow(site)
        self._urgency = Urgency(self.state, self._rules, self._scopes)

    def reconfigure(self, site: Site) -> None:
        super().reconfigure(site)
        self.state.table(OWNERS).column(_PARKED)[:] = np.nan

    def add_record(self, record: Event | Inventory, now_ms: int = 0) -> list[DetectorOutput]:
        """It arrived at the last tick, or at `now_ms` if there has been none."""
        state, outputs = self.state, super().add_record(record)
        tick_ms = state.tick_s * 1000 or now_ms
        return list(state.undated.admit_events(outputs, state.table(OWNERS), tick_ms, now_ms))

    def _present_ms(self, inventory: Inventory) -> int:
        """The last tick, by the node's clock if that is slow. A listing is by the service's."""
        clock = clocks.Clock(self.state.table(OWNERS), inventory.node)
        skews_ms = clock.skews_ms(clock.known_ms) if inventory.allocations is None else []
        return (self.state.tick_s * 1000 or LATEST_MS) + min([0, *skews_ms])

    def add_summary(self, summary: JobSummary) -> None:
        self._jobs.take(summary, self.state.ticks)

    def tick(self, now_ms: int) -> list[DetectorOutput]:
        state, tick = self.state, self.state.ticks
        respelt = self._drop_respelt(now_ms)
        self._scopes.locate(state)
        arrived = [rows for rows in state.waiting if rows.tick == tick]
        arrived = clocks.align(state.tables, arrived, now_ms)
        state.waiting = [*(rows for rows in state.waiting if rows.tick != tick), *arrived]
        state.ticks += 1
        state.tick_s = max(now_ms // 1000, state.tick_s)
        history = [each for rows in arrived for each in self._old_leaks(rows)]
        clears = list(state.clears)
        outputs: list[DetectorOutput] = []
        if self._urgency.is_due(arrived):
            outputs += self._judge_until((now_ms - SETTLE_MS) // 1000, MAX_WAIT_TICKS)
        outputs += self._judge_arrivals(arrived)
        dated = [
            *self._admit(self._finish(outputs, now_ms), now_ms, clears),
            *state.undated.release(state.tables, now_ms, tick),
        ]
        dated = [doubt_if_spliced(each, state.tables, now_ms) for each in dated]
        dated += self._follow_jobs(now_ms)
        met = [*respelt, *self._meet(now_ms)]
        return [*met, *self._stored(history + dated, now_ms), *self._expire(now_ms)]

    def judge_backlog(self, until_ms: int, now_ms: int) -> list[DetectorOutput]:
        """For a long stretch with no ticks. Only a tick can show silence, or date what is old."""
        self._scopes.locate(self.state)
        clears = list(self.state.clears)
        outputs = self._finish(self._judge_until(until_ms // 1000), until_ms)
        self._unsummarised.clear()
        return self._stored(self._admit(outputs, now_ms, clears), now_ms)

    def forget_owner(self, name: str) -> None:
        """Stops expecting to hear from a node, rack or CDU, until it speaks again."""
        self.state.forget(OWNERS, [name])

    def _admit(
        self, outputs: list[DetectorOutput], now_ms: int, clears: list[Event]
    ) -> list[DetectorOutput]:
        """Returns those that need not wait. `clears` were pending before they were judged."""
        current = list(self.state.undated.admit(outputs, now_ms))
        for clear in (each for each in clears if each not in self.state.clears):
            self.state.undated.drop_conditions(clear.device, clear.time_ms)
        return current

    def _judge_until(self, until_s: int, max_ticks: int | None = None) -> list[DetectorOutput]:
        stretches = self._between_clears(self.state.take(until_s, max_ticks), until_s)
        swaps_ms = LATEST_MS if max_ticks else until_s * 1000  # A tick has them all, by any clock.
        return [each for rows, _ in stretches for each in self._judge(rows, swaps_ms)]

    def _follow_jobs(self, now_ms: int) -> Iterator[Finding]:
        """Beats are by the service's clock, which is the only one that a job's nodes share."""
        state, now_s = self.state, self.state.tick_s
        batch, self._unsummarised = self._unsummarised, []
        self._summariser.add(batch, LATEST_MS)
        if (beat_s := now_s - now_s % BEAT_S) > state.jobs.beat_s:
            self.summaries += self._summarise(beat_s, LATEST_MS)
        if state.ticks % JOBS_EVERY_TICKS == 0:
            for finding in self._jobs.judge(now_s - JOBS_EVERY_TICKS, state.ticks):
                # What has lapsed already is from a backlog, and is repeated if it still holds.
                if not finding.firing or now_ms - finding.at_ms < LASTS_S * 1000:
                    yield replace(finding, dating=Dating(finding.at_ms))

    def _judge_arrivals(self, arrived: list[Rows]) -> list[Finding]:
        tick_s, owners = self.state.tick_s, self.state.table(OWNERS)
        presence = [_once_each(self._presence(rows, tick_s * 1000)) for rows in arrived]
        parked = owners.column(_PARKED)
        for rows in presence:
            parked[rows.slot] = np.nan
        slots = np.flatnonzero(np.isnan(parked))
        findings = list(self._judge_owners(np.array([tick_s]), presence, slots))
        for finding in findings:
            if finding.firing and finding.rule == "node.silent":
                parked[owners.slot_of[finding.target]] = 1
        return findings

    def _old_leaks(self, rows: Rows) -> Iterator[Finding]:
        """Those that later readings have overtaken, as history. They get a runtime of their own."""
        for block in take_old_leaks(self.state.table(rows.schema.kind), rows):
            apart = Runtime(self._scopes.topology.site)
            apart.add_samples(block.compacted())
            found = [f for f in cast(list[Finding], apart.advance(LATEST_MS)) if f.signal == "leak"]
            begun: dict[str, Finding] = {}
            for each in found:
                if each.firing:
                    begun.setdefault(each.key, each)
                else:
                    yield replace(begun.pop(each.key), ended_ms=each.at_ms)
            end_ms = int(block.time_ms.max())
            yield from (replace(each, ended_ms=max(end_ms, each.at_ms)) for each in begun.values())

    def _stored(self, outputs: list[DetectorOutput], now_ms: int) -> list[DetectorOutput]:
        """Samples too old to store are judged only in case their clock is wrong."""
        earliest_ms = self._scopes.topology.site.store.earliest_ms(now_ms)
        return [
            each
            for each in outputs
            if isinstance(each, Renewal)
            or each.until_renewed
            or not each.firing
            or (each.dating.true_ms if each.dating else each.at_ms) >= earliest_ms
        ]

    def _meet(self, now_ms: int) -> list[Renewal]:
        """The controller may hold findings on a new owner that nothing here would withdraw."""
        owners = self.state.table(OWNERS)
        met = owners.column(_MET)
        new = np.flatnonzero(np.isnan(met))
        met[new] = 1
        return [Renewal(now_ms, owners.names[slot], "met") for slot in new.tolist()]

    def _drop_respelt(self, now_ms: int) -> list[Renewal]:
        """An owner that now goes by another name is not silent, and its findings are in doubt."""
        if self._checked_names is self.names:
            return []
        self._checked_names, owners = self.names, self.state.table(OWNERS)
        respelt = self.names.renames(owners.names)
        self.state.remove_owners(respelt)
        return [Renewal(now_ms, name, "met") for name in respelt]

    def _expire(self, now_ms: int) -> list[Renewal]:
        if self.state.ticks % EXPIRE_EVERY_TICKS:
            return []
        topology, scopes = self._scopes.topology, self._scopes
        settings = cast(SilentSettings, scopes.settings[scopes.of(Place())]["node.silent"])
        listed = {*topology.racks, *topology.racks_of_cdu}
        listed.update(filter(topology.is_active, topology.rack_of_node))
        gone = expire(self.state, listed, settings.forget_s)
        if gone:
            self._follow(topology.site)  # Scopes and names remember all that they have seen.
        return [Renewal(now_ms, name, "gone") for name in gone]


def _once_each(presence: Rows) -> Rows:
    """Without the owners that follow themselves, as a node does for each of its GPUs."""
    return presence.take(np.diff(presence.slot, prepend=-1) != 0)
