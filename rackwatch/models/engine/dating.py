"""Gives each finding of a live stream its true time, and keeps back old ones until that is known.

What is about the present passes at once. What looks old waits while its owner's streams are still
moving. By then it is one of four things:

- over: it is passed on as history, which neither pages nor drains;
- from a wrong clock, or from a backlog that has run on into the present: it acts as of now;
- old, from an owner whose clock is right: it pages, but is too old to drain on;
- old, and nothing more is known: the same, and it is passed on again if the clock shows later.

An event may be from any time in which its owner was out of reach with a clock that was set. What
is in doubt then keeps the node out: a fault is dated as late as it may be, a boot or reset as
early, and the controller is told that the boot may have lifted any drain that went in that time.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from itertools import takewhile

from rackwatch.core.devices import owner_of
from rackwatch.core.findings import Dating, DetectorOutput, Finding, Renewal, dating_of
from rackwatch.models.engine import clocks
from rackwatch.models.engine.absence import Absence
from rackwatch.models.engine.clocks import CURRENT_MS, PACE_MS, Clock, value_of
from rackwatch.models.engine.intake import JUDGED_STEP_S
from rackwatch.models.engine.table import OWNERS, RACKS, Table

_WAIT_MS = PACE_MS + 2000
_DOUBT_MS = 600_000
_LATENCY_MS = 5000  # From a sample to its finding, when all is well.


@dataclass(frozen=True, slots=True)
class Undated:
    """An output that waits for its true time."""

    output: DetectorOutput
    arrived_ms: int
    is_event: bool
    told: bool = False  # It has been passed on once, with a doubt.
    absence: Absence | None = None  # An event has one.
    follows_boot: bool = False  # A boot came before it from the same absence.


@dataclass(slots=True)
class WaitingRoom:
    """The outputs that wait for their true times, by owner and oldest first."""

    by_owner: dict[str, list[Undated]] = field(default_factory=dict)
    # Each node's last boot in an absence, until its backlog has shown whether its clock was set.
    boots: dict[str, tuple[Renewal, Absence]] = field(default_factory=dict)

    def admit(self, outputs: Iterable[DetectorOutput], now_ms: int) -> Iterator[DetectorOutput]:
        """Takes what samples have shown, and yields those that need not wait."""
        for output in outputs:
            owner, before = owner_of(output.target), None
            if isinstance(output, Finding):
                before = self._take(owner, output.key)
                if not output.firing:
                    yield from (*_history(before, output), output)
                    continue
            if abs(now_ms - output.at_ms) <= CURRENT_MS:
                yield from self._pass(output, now_ms - _LATENCY_MS)
            else:
                waiting = self.by_owner.setdefault(owner, [])
                waiting.append(before or Undated(output, now_ms, is_event=False))

    def admit_events(
        self, outputs: Iterable[DetectorOutput], owners: Table, tick_ms: int, now_ms: int
    ) -> Iterator[DetectorOutput]:
        """Yields those that need not wait. They arrived after the tick at `tick_ms`.

        If that tick is old, the ticks may have stopped, and only the next one can tell.
        """
        is_ticking = now_ms - tick_ms <= CURRENT_MS
        for output in outputs:
            owner = owner_of(output.target)
            absence, follows_boot = Absence.of(Clock(owners, owner)), owner in self.boots
            if isinstance(output, Renewal) and output.is_boot:
                self.boots[owner] = output, absence
            # A backlog's event may look new by a fast clock, and must keep its place in the line.
            doubted = any(absence.skews_ms) or owner in self.by_owner
            doubted &= absence.ending(tick_ms).is_long
            if is_ticking and abs(tick_ms - output.at_ms) <= CURRENT_MS and not doubted:
                yield from self._pass(output, tick_ms)
            else:
                undated = Undated(output, tick_ms, True, absence=absence, follows_boot=follows_boot)
                self.by_owner.setdefault(owner, []).append(undated)

    def release(self, tables: dict[str, Table], now_ms: int, tick: int) -> Iterator[DetectorOutput]:
        """Yields those whose wait is over."""
        for owner in list(self.by_owner):
            clock = Clock(tables[OWNERS], owner)
            if clock[clocks.ARRIVED_TICK] < tick and self._is_all_told(owner, now_ms):
                continue
            self.by_owner[owner] = [_at_tick(each, now_ms) for each in self.by_owner[owner]]
            unsettled_ms = max(clock[clocks.UNSETTLED_MS], _unsettled_rack_ms(tables, owner))
            events_ms = (each.arrived_ms for each in self.by_owner[owner] if each.is_event)
            settled = not 0 <= now_ms - max(unsettled_ms, *events_ms, 0) < _WAIT_MS
            due = list(self.by_owner[owner]) if settled else self._recent(owner, clock, now_ms)
            for undated in due:
                yield from self._ended_by(undated.output)
            waiting, boot, due_ids = [], None, set(map(id, due))
            for undated in self.by_owner.pop(owner, []):
                if id(undated) not in due_ids:
                    waiting.append(undated)
                    continue
                dating = _within_absence(undated, _date(undated, tables, clock, now_ms), clock)
                if isinstance(undated.output, Renewal) and undated.output.is_boot:
                    wrong_clock = any(clock.skews_ms(now_ms - _DOUBT_MS))
                    boot = replace(undated.output, dating=dating) if wrong_clock else None
                elif boot and _is_from_before(undated, boot):
                    continue  # If it still holds, it will be reported again.
                elif boot and undated.is_event and undated.output.at_ms < boot.at_ms:
                    # It was sent after the boot, so the clock was set back between the two.
                    dating = replace(
                        dating, true_ms=max(dating.true_ms, dating_of(boot).true_ms + 1)
                    )
                if dating.certain or not undated.told:
                    yield _dated(undated.output, replace(dating, amended=undated.told))
                if not dating.certain and _is_in_doubt(undated, now_ms):
                    waiting.append(replace(undated, told=True))
            if waiting:
                self.by_owner[owner] = waiting
        yield from self._doubt_boots(tables[OWNERS], now_ms)

    def drop_conditions(self, target: str, until_ms: int) -> None:
        """For a device or owner that is judged afresh, since nothing would withdraw these."""
        for undated in list(waiting := self.by_owner.get(owner_of(target), [])):
            old = undated.output
            named = target in (old.target, owner_of(old.target))
            if named and not undated.is_event and old.at_ms <= until_ms:
                waiting.remove(undated)

    def oldest_event_ms(self) -> int | None:
        """When the first event arrived of those that have not been passed on."""
        waiting = (each for own in self.by_owner.values() for each in own)
        return min((u.arrived_ms for u in waiting if u.is_event and not u.told), default=None)

    def _pass(self, output: DetectorOutput, earliest_ms: int) -> Iterator[DetectorOutput]:
        yield from self._ended_by(output)
        yield replace(output, dating=Dating(max(output.at_ms, earliest_ms)))

    def _doubt_boots(self, owners: Table, now_ms: int) -> Iterator[Renewal]:
        """Tells of each boot whose backlog has turned out to be from a clock that was set."""
        for node, (boot, absence) in list(self.boots.items()):
            absence, clock = absence.ending(now_ms), Clock(owners, node)
            moved_ms = max(clock[clocks.UNSETTLED_MS], clock[clocks.GAP_END_MS])
            moving = 0 <= now_ms - moved_ms < _WAIT_MS
            awaited = not absence.is_over(clock) and 0 <= now_ms - absence.until_ms < _DOUBT_MS
            if absence.is_long and (moving or awaited):
                self.boots[node] = boot, absence
                continue
            del self.boots[node]
            if absence.is_long and absence.saw_clock_set(clock):
                span = Dating(absence.since_ms, absence.until_ms - absence.since_ms)
                yield replace(boot, change="misdated", dating=span)

    def _is_all_told(self, owner: str, now_ms: int) -> bool:
        return all(each.told and _is_in_doubt(each, now_ms) for each in self.by_owner[owner])

    def _recent(self, owner: str, clock: Clock, now_ms: int) -> list[Undated]:
        """Those that need not wait. None may overtake a later boot or reset that ends it."""
        waiting = self.by_owner[owner]
        behind = (u.output for u in waiting if not (u.told or _is_recent(u, clock, now_ms)))
        renewals = [each for each in behind if isinstance(each, Renewal)]
        recent = (each for each in waiting if _is_recent(each, clock, now_ms))
        return [u for u in recent if not any(_may_end(each, u) for each in renewals)]

    def _take(self, owner: str, key: str) -> Undated | None:
        for undated in self.by_owner.get(owner, ()):
            if isinstance(undated.output, Finding) and undated.output.key == key:
                self.by_owner[owner].remove(undated)
                return undated
        return None

    def _ended_by(self, renewal: DetectorOutput) -> Iterator[Finding]:
        """Takes out the findings that a later boot, reset or new card has made history.

        One that arrived after it is left to be dated, since its clock may have been set back.
        """
        if not isinstance(renewal, Renewal):
            return
        waiting = self.by_owner.get(owner_of(renewal.target), [])
        for undated in list(takewhile(lambda each: each.output is not renewal, waiting)):
            old = undated.output
            if isinstance(old, Finding) and _ends(renewal, old):
                waiting.remove(undated)
                if not undated.told:
                    yield replace(old, ended_ms=renewal.at_ms)


def doubt_if_spliced(
    output: DetectorOutput, tables: dict[str, Table], now_ms: int
) -> DetectorOutput:
    """Marks a condition whose readings may be a backlog's, moved into the present."""
    if not (isinstance(output, Finding) and output.dating) or output.until_renewed:
        return output
    spliced_ms = value_of(tables[OWNERS], owner_of(output.target), clocks.SPLICED_MS)
    if 0 <= now_ms - spliced_ms <= CURRENT_MS:
        return replace(output, dating=replace(output.dating, spliced=True))
    return output


def _unsettled_rack_ms(tables: dict[str, Table], name: str) -> float:
    return value_of(tables[RACKS], name, clocks.UNSETTLED_MS)


def _ends(renewal: Renewal, output: DetectorOutput) -> bool:
    return isinstance(output, Finding) and output.at_ms < renewal.at_ms and renewal.ends(output)


def _may_end(renewal: Renewal, undated: Undated) -> bool:
    """In an absence, the clock may have been set back between the two."""
    output, absence = undated.output, undated.absence
    if absence and absence.is_long and not undated.follows_boot and isinstance(output, Finding):
        return renewal.ends(output)
    return _ends(renewal, output)


def _at_tick(undated: Undated, now_ms: int) -> Undated:
    if undated.absence and not undated.absence.until_ms:
        return replace(undated, absence=undated.absence.ending(now_ms))
    return undated


def _is_from_before(undated: Undated, boot: Renewal) -> bool:
    """Whether it is a condition that was last judged before the clock went back, and a boot."""
    return not undated.is_event and boot.at_ms < undated.output.at_ms < dating_of(boot).true_ms


def _is_in_doubt(undated: Undated, now_ms: int) -> bool:
    return 0 <= now_ms - undated.arrived_ms < _DOUBT_MS


def _is_recent(undated: Undated, clock: Clock, now_ms: int) -> bool:
    """Whether it is about the present after all, by the service's clock or by a known wrong one."""
    at_ms = undated.output.at_ms
    skews_ms = clock.skews_ms(undated.arrived_ms)
    return at_ms >= now_ms - CURRENT_MS or any(
        abs(now_ms - at_ms + s) <= CURRENT_MS for s in skews_ms
    )


def _date(undated: Undated, tables: dict[str, Table], clock: Clock, now_ms: int) -> Dating:
    output, arrived_ms = undated.output, undated.arrived_ms
    skews_ms, held_ms = clock.skews_ms(arrived_ms), output.at_ms
    if not undated.is_event:  # A condition holds for as far as its device has been judged.
        held_ms, arrived_ms = max(held_ms, _judged_ms(tables, output.target)), now_ms
        skews_ms = [min(each, 0) for each in skews_ms]  # A fast clock's samples have been moved.
    possible_ms = (each for each in skews_ms if held_ms - each <= now_ms + CURRENT_MS)
    skew_ms = min(possible_ms, key=lambda each: abs(held_ms - each - arrived_ms), default=0)
    # What lasts until a boot is dated by its start, so that a boot after it can end it.
    is_state = isinstance(output, Finding) and not output.until_renewed
    true_ms = min((held_ms if is_state else output.at_ms) - skew_ms, now_ms)
    # Had the node booted since, the backlog that it has just sent would have said so.
    in_gap = true_ms >= clock[clocks.GAP_START_MS] - CURRENT_MS
    if undated.is_event and in_gap and clock[clocks.GAP_END_MS] >= arrived_ms - _DOUBT_MS:
        return Dating(true_ms, certain=bool(skews_ms), skew_ms=skew_ms)
    age_ms = max(0, arrived_ms - held_ms + skew_ms)
    return Dating(true_ms, age_ms, bool(skews_ms) or age_ms <= CURRENT_MS, skew_ms=skew_ms)


def _within_absence(undated: Undated, dating: Dating, clock: Clock) -> Dating:
    """Dates an event again, allowing for each clock that its owner may have had while away."""
    if not (absence := undated.absence):
        return dating
    at_ms, until_ms = undated.output.at_ms, absence.until_ms
    times_ms = absence.times_ms(at_ms, clock)
    if isinstance(undated.output, Renewal):
        return replace(dating, true_ms=min(times_ms, default=min(dating.true_ms, until_ms)))
    looks_new = absence.is_long and at_ms >= until_ms - CURRENT_MS
    if not (looks_new or (absence.saw_clock_set(clock) and (times_ms or absence.is_long))):
        return dating
    true_ms = until_ms if undated.follows_boot else absence.latest_ms(at_ms, clock)
    return Dating(true_ms, skew_ms=dating.skew_ms)


def _judged_ms(tables: dict[str, Table], device: str) -> int:
    return (
        int(max(0, *(value_of(table, device, JUDGED_STEP_S) for table in tables.values()))) * 1000
    )


def _dated(output: DetectorOutput, dating: Dating) -> DetectorOutput:
    """An event that counts only for a time is history if that time had passed when it came."""
    if isinstance(output, Finding) and output.lasts_s and dating.age_ms > output.lasts_s * 1000:
        output = replace(output, ended_ms=output.at_ms + int(output.lasts_s * 1000))
    return replace(output, dating=dating)


def _history(before: Undated | None, withdrawal: Finding) -> Iterator[Finding]:
    """A condition that began and ended before anyone was told of it."""
    # A GPU that is back in the same backlog was never away: its part of it only came later.
    real = withdrawal.rule != "gpu.vanished"
    if real and before and not before.told and isinstance(before.output, Finding):
        yield replace(before.output, ended_ms=max(withdrawal.at_ms, before.output.at_ms))
