"""Runs the rules over one stream of telemetry, on event time. It does no I/O and reads no clock.

A replay is judged as far as `advance` says that it is complete. A rule that watches `OWNERS` sees
one column for each node, rack and CDU, with `heard` set wherever any of its devices reported.
`LiveRuntime` adds what only a live stream has: times of arrival.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import cast

import numpy as np

from rackwatch.core.arrays import Floats, Ints
from rackwatch.core.blocks import Block, Schema
from rackwatch.core.coverage import UNEXPLAINED
from rackwatch.core.devices import PLANT_KINDS
from rackwatch.core.findings import DetectorOutput, Finding, Renewal
from rackwatch.core.job_summaries import BEAT_S, JobSummary
from rackwatch.core.names import Names
from rackwatch.core.records import CLEARED, Event, Inventory
from rackwatch.core.settings.site import Site
from rackwatch.core.settings.site_rules import SiteRule
from rackwatch.core.times import LATEST_MS
from rackwatch.models.engine import clocks, events, retirement, sight
from rackwatch.models.engine.census import Census, note_parts
from rackwatch.models.engine.hysteresis import follow
from rackwatch.models.engine.intake import Narrower, Rows, joined, split, timely, windows
from rackwatch.models.engine.scopes import Scopes
from rackwatch.models.engine.state import State
from rackwatch.models.engine.table import OWNERS, RACKS, Table
from rackwatch.models.engine.window import Window
from rackwatch.models.jobs.judge import Judge
from rackwatch.models.jobs.ranks import has_partners
from rackwatch.models.jobs.summariser import Summariser, by_beat
from rackwatch.models.registry import all_rules
from rackwatch.models.rule import HoldSettings, SampleRule
from rackwatch.models.rule_failures import RuleFailures
from rackwatch.models.rules.site import OwnRule, own_rule

_PRESENCE = Schema("", "host", ())
_TIDY_EVERY_TICKS = 15


class Runtime:
    """The detectors of one stream: a partition of the log, or a replay.

    Its findings depend on the samples and their times, and not on how they were batched.
    """

    _live = False

    def __init__(self, site: Site, state: State | None = None) -> None:
        self.state = state or State()
        self.late_rows = 0
        self._failures = RuleFailures()
        self._summariser = Summariser(self.state)
        self._unsummarised: list[Rows] = []  # GPUs' rows that the other rules have judged.
        self._follow(site)
        self.state.unlocate()

    def reconfigure(self, site: Site) -> None:
        """Takes new settings and keeps all that has been learned."""
        self._follow(site)
        self.state.unlocate()
        self.state.reassert()  # With their new severities or modes.

    def _follow(self, site: Site) -> None:
        self._rules = [*_sample_rules(), *map(own_rule, site.site_rules)]
        self._kinds = sorted(
            {kind for rule in self._rules for kind in rule.watches} - {OWNERS, RACKS}
        )
        self.narrow = narrower(site.site_rules)
        self._retired = retirement.retired(self.state, self._rules)
        identities = self.state.identities
        self._scopes, self._census = Scopes(site), Census(self.state.tables, identities)
        self._jobs = Judge(self.state.jobs, self._scopes, self._failures)
        for owner in self.state.table(OWNERS).names:
            identities.spellings.setdefault(owner, "")
        # Whoever adds anything must first have these meet its spellings, and rename it.
        self.names = Names(self._scopes.topology.listing, identities.spellings, identities.cards_of)

    def add_samples(self, narrowed: Block) -> None:
        """Takes a block that has been through `narrow`."""
        if len(narrowed):
            slot = self.state.table(narrowed.schema.kind).slots(narrowed.devices)[
                narrowed.device_index
            ]
            rows = Rows(narrowed.schema, slot, narrowed.time_ms, narrowed.values, self.state.ticks)
            self.state.waiting.append(rows)

    def add_record(self, record: Event | Inventory) -> list[DetectorOutput]:
        """Events are judged at once, however late they are."""
        identities = self.state.identities
        if isinstance(record, Event):
            if record.code == CLEARED:
                self.state.note_clear(record)
                self.state.repeats.forget(identities.usual_name(record.device), record.time_ms)
                return []
            if record.code == UNEXPLAINED:
                sight.note_unexplained(self.state, record)
            outputs = events.judge(record, self.state, self._scopes, self._failures)
            return list(map(self._with_context, outputs))
        moved = record.rack and record.rack != identities.racks.get(record.node)
        if moved or identities.has_new_version(record):
            self._census = Census(self.state.tables, identities)
        for gpu in identities.update(record, self._present_ms(record)):
            self.state.swaps.append(Renewal(record.time_ms, gpu))
            self.state.repeats.forget(gpu, record.time_ms)
        if moved and record.node in self.state.table(OWNERS).slot_of:
            self.state.unlocate()
        if record.boot_id:  # From an agent, which lists every GPU that it expects to read.
            self.state.expect(record)
        return []

    def _present_ms(self, inventory: Inventory) -> int:
        """The latest that it can have been said. A replay is in order, and has no present."""
        return LATEST_MS

    def advance(self, complete_ms: int) -> list[DetectorOutput]:
        """Judges what is waiting, given that no more samples will come up to this time."""
        self._scopes.locate(self.state)
        outputs: list[DetectorOutput] = []
        complete_s = complete_ms // 1000
        for stretch, until_s in self._between_clears(self.state.take(complete_s), complete_s):
            outputs += self._judge(stretch, until_s * 1000)
            if stretch:
                presence = [self._presence(rows, rows.time_ms) for rows in stretch]
                outputs += self._judge_owners(_steps_s(stretch), presence)
        outputs += self._judge_jobs(complete_s)
        return self._finish(outputs, complete_ms)

    def _judge_jobs(self, complete_s: int) -> Iterator[Finding]:
        """Here every job is whole, so its summaries go straight to the judge."""
        batch, self._unsummarised = self._unsummarised, []
        if not self.state.identities.jobs:
            return
        memory, beats = self.state.jobs, by_beat(batch)
        while (in_turn := memory.told or self._summariser.is_open) or beats:
            # While no job runs, the beats with no samples are passed over.
            memory.beat_s = memory.beat_s if in_turn else beats[0][0] - BEAT_S
            beat_s, jobs_ms = memory.beat_s + BEAT_S, memory.beat_s * 1000
            while beats and beats[0][0] <= beat_s:
                self._summariser.add([beats.popleft()[1]], jobs_ms)
            if beat_s > complete_s:
                return
            for summary in self._summarise(beat_s, jobs_ms):
                self._jobs.take(summary, beat_s)
            yield from self._jobs.judge(beat_s, beat_s)

    def _summarise(self, beat_s: int, jobs_ms: int) -> list[JobSummary]:
        summaries, heard = self._summariser.close(beat_s, jobs_ms)
        for rule in self._jobs.rules if len(heard) else ():
            gpus = self.state.table("gpu")
            sight.note_seen(gpus, heard, rule.name, self.state.ticks, self._scopes)
        return summaries

    def _finish(self, outputs: list[DetectorOutput], judged_ms: int) -> list[DetectorOutput]:
        outputs = list(map(self._with_context, outputs))
        while self._retired:
            outputs += retirement.withdraw(self.state, self._retired.pop(), judged_ms)
        if self.state.ticks % _TIDY_EVERY_TICKS == 0:
            self.state.identities.forget_jobs(judged_ms)
        return sorted(outputs, key=lambda v: (v.at_ms, v.key if isinstance(v, Finding) else ""))

    def _with_context(self, output: DetectorOutput) -> DetectorOutput:
        if isinstance(output, Renewal) or not output.firing or output.jobs:
            return output
        rack = self._scopes.topology.racks.get(output.place.rack)
        nodes = (output.place.node,) if output.place.node or not rack else rack.nodes
        jobs = self.state.identities.jobs_on(output.target, nodes, output.at_ms)
        has_namesake = bool(output.place.node and self.names.namesakes(output.place.node))
        return replace(output, jobs=jobs, has_namesake=has_namesake)

    def _between_clears(self, batch: list[Rows], until_s: int) -> Iterator[tuple[list[Rows], int]]:
        """The rows in stretches, each with its last second. It starts afresh between them.

        A clear takes effect at the end of its second, so that no second is judged in two parts.
        """
        state = self.state
        for clear in sorted(state.clears, key=lambda clear: clear.time_ms):
            if (clear_s := -(-clear.time_ms // 1000)) > until_s:
                break
            before, batch = split(batch, clear_s * 1000 + 1)
            yield before, clear_s
            state.clears.remove(clear)
            state.start_afresh(clear)
        yield batch, until_s

    def _judge(self, batch: list[Rows], until_ms: int) -> list[DetectorOutput]:
        """Judges the rows, stopping at each change of card to forget the old one."""
        state = self.state
        outputs: list[DetectorOutput] = []
        for swap in sorted(state.swaps, key=lambda swap: swap.at_ms):
            if swap.at_ms > until_ms:
                break
            state.swaps.remove(swap)
            before, batch = split(batch, swap.at_ms)
            outputs += self._judge_devices(before)
            state.forget("gpu", [swap.target])
            outputs.append(swap)
        return [*outputs, *self._judge_devices(batch)]

    def _judge_devices(self, batch: Sequence[Rows]) -> Iterator[Finding]:
        """A rack with any rows is shown whole, for its silent devices and for comparisons."""
        kept: dict[Table, list[Rows]] = {}
        speaking = np.zeros(len(self.state.table(RACKS).names), bool)
        for kind in self._kinds:
            table = self.state.table(kind)
            own, late = timely(table, [rows for rows in batch if rows.schema.kind == kind])
            kept[table] = joined(own)
            self.late_rows += late
            self._unsummarised += kept[table] if kind == "gpu" else ()
            for rows in kept[table]:
                speaking[table.group[rows.slot]] = True
        if speaking.any():
            tables = {t: (np.flatnonzero(speaking[t.group]), rows) for t, rows in kept.items()}
            tables[self.state.table(RACKS)] = np.flatnonzero(speaking), []
            steps_s = _steps_s([rows for each in kept.values() for rows in each])
            for related in windows(tables, steps_s):
                for window in related.values():
                    yield from self._apply_rules(window) if len(window.slots) else ()

    def _presence(self, rows: Rows, time_ms: Ints | int) -> Rows:
        """When each owner was heard. A tray's BMC speaks for a dead node too, so it is left out."""
        table = self.state.table(rows.schema.kind)
        when = np.broadcast_to(time_ms, rows.slot.shape)
        if table.kind in ("gpu", "link"):
            note_parts(table, rows, when)
        heard = Rows(_PRESENCE, table.owner[rows.slot], when, np.zeros((len(when), 0)), 0)
        if table.kind not in PLANT_KINDS:
            return heard
        return heard.take(np.array([not place.node for place in table.places])[rows.slot])

    def _judge_owners(
        self, steps_s: Ints, presence: Sequence[Rows], slots: Ints | None = None
    ) -> Iterator[Finding]:
        owners = self.state.table(OWNERS)
        slots = np.arange(len(owners.names)) if slots is None else slots
        if self._census.owners != len(owners.names):
            self._census = Census(self.state.tables, self.state.identities, len(owners.names))
        for related in windows({owners: (slots, joined(presence))}, steps_s):
            related[OWNERS].census = self._census
            yield from self._apply_rules(related[OWNERS])

    def _apply_rules(self, window: Window) -> list[Finding]:
        sight.note_metrics(self.state, window)
        window.live, window.troubled = self._live, self._troubled_metrics(window.kind)
        found: list[Finding] = []
        with np.errstate(all="ignore"):  # NaN is how a rule says "unknown".
            for rule in self._rules:
                watched = rule.watches.get(window.kind)
                if watched is not None and window.has_any(watched):
                    findings = self._apply_rule(rule, window)
                    found += self._failures.guard(rule.name, findings, window.steps_s)
        return found

    def _troubled_metrics(self, kind: str) -> set[str]:
        """An episode follows the metric that its signal names, or else all of its rule's."""
        metrics: set[str] = set()
        for key, episodes in self.state.episodes.items():
            if episodes:
                name, its_kind, signal = key.split(" ", 2)
                if its_kind == kind and isinstance(rule := all_rules().get(name), SampleRule):
                    watched = rule.watches.get(kind, ())
                    metrics.update((signal,) if signal in watched else watched)
        return metrics

    def _apply_rule(self, rule: SampleRule, window: Window) -> Iterator[Finding]:
        # The window keeps these functions, so one that named it would keep it from being freed.
        table, slots = window.table, window.slots

        def setting(name: str) -> Floats:
            numbers = self._scopes.numbers(rule.name, name)
            if len(numbers) == 1:
                # What `np.broadcast_to` gives, in a tenth of its time.
                return np.ndarray(slots.shape, float, numbers, strides=(0,))
            return numbers[table.scope[slots]]

        def settings_of(slot: int) -> HoldSettings:
            return cast(HoldSettings, self._scopes.settings[table.scope[slot]][rule.name])

        def is_in_job(slot: int, at_s: int) -> bool:
            owners, now_s = self.state.table(OWNERS), self.state.tick_s
            if self._live and clocks.is_past(owners, table.owner[slot], at_s, now_s):
                return False  # The job's judge sees only the present.
            at_ms = LATEST_MS if self._live else at_s * 1000  # Its clock may not be its job's.
            return has_partners(self.state.identities, table.names[slot], at_ms)

        window.setting, window.has_partners = setting, is_in_job
        conditions = list(rule.judge(window))
        sight.note_judged(window, rule.name, conditions, self.state.ticks, self._scopes)
        if conditions and isinstance(rule, OwnRule):
            sight.note_metric(self.state, window.kind, rule.entry.metric)
        for condition in conditions:
            # A site's rule, even one in shadow, must not change what ours learn.
            if window.kind in PLANT_KINDS and not isinstance(rule, OwnRule):
                window.faulty |= condition.bad
            key = f"{rule.name} {window.kind} {condition.signal}"
            if window.kind == RACKS and self._live:  # A rack's time never goes back.
                new = ~(window.gap_s(key, np.where(condition.known, 0.0, np.nan)) <= 0)
                condition = replace(condition, bad=condition.bad & new, known=condition.known & new)
            episodes = self.state.episodes.setdefault(key, {})
            yield from follow(rule.name, condition, window, episodes, settings_of)


def narrower(site_rules: Sequence[SiteRule]) -> Narrower:
    """The filter for our rules and for these."""
    return Narrower((rule.watches for rule in _sample_rules()), site_rules)


def _sample_rules() -> list[SampleRule]:
    return [rule for rule in all_rules().values() if isinstance(rule, SampleRule)]


def _steps_s(batch: Sequence[Rows]) -> Ints:
    steps_s = np.concatenate([rows.step_s for rows in batch])
    return np.unique(np.append(steps_s[1:][steps_s[1:] != steps_s[:-1]], steps_s[:1]))  # Of runs.
