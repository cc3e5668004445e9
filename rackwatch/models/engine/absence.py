"""The time in which an owner was out of reach, and where in it the events of its backlog fall.

Its clock is known for just before that time and for just after. If it was set in between, an
event's own time does not say when the event was.
"""

from dataclasses import dataclass, replace

from rackwatch.models.engine import clocks
from rackwatch.models.engine.clocks import CURRENT_MS, Clock


@dataclass(frozen=True, slots=True)
class Absence:
    """From when an owner last spoke of the present, until an event of its came."""

    since_ms: int  # 0 if it never has.
    skews_ms: tuple[int, ...]  # How far ahead its clocks were then.
    until_ms: int = 0  # The first tick after the event, once there has been one.

    @classmethod
    def of(cls, clock: Clock) -> "Absence":
        """For an event that comes now. An agent sends its events before its backlog's samples."""
        return cls(clock.known_ms, tuple(clock.skews_ms(clock.known_ms)))

    def ending(self, now_ms: int) -> "Absence":
        return replace(self, until_ms=self.until_ms or now_ms)

    @property
    def is_long(self) -> bool:
        """If not, the owner was within reach, and an event that looks older is history."""
        return self.until_ms - self.since_ms > CURRENT_MS

    def is_over(self, clock: Clock) -> bool:
        return clock.known_ms >= self.until_ms

    def saw_clock_set(self, clock: Clock) -> bool:
        """Whether the backlog has run on into the present, and not all by the clock as it was."""
        if not self.is_over(clock):
            return False
        changed = any(
            all(abs(new_ms - old_ms) > CURRENT_MS for old_ms in self.skews_ms)
            for new_ms in clock.skews_ms(clock.known_ms)
        )
        return (changed and bool(self.skews_ms)) or clock[clocks.SET_BACK_MS] > self.since_ms

    def times_ms(self, at_ms: int, clock: Clock) -> list[int]:
        """When within it an event of this time was, by each known clock that puts it there."""
        times_ms = (at_ms - each for each in (*self.skews_ms, *clock.skews_ms(self.until_ms)))
        first_ms, last_ms = self.since_ms - CURRENT_MS, self.until_ms + CURRENT_MS
        return [min(each, self.until_ms) for each in times_ms if first_ms <= each <= last_ms]

    def latest_ms(self, at_ms: int, clock: Clock) -> int:
        """The latest that an event of this time is likely to have been, if the clock was set."""
        times_ms = self.times_ms(at_ms, clock)
        if self.since_ms:
            return max(times_ms, default=self.until_ms)
        # With no start, any old time fits. One that does not is from before the clock went back.
        return self.until_ms if times_ms else min(at_ms, self.until_ms)
