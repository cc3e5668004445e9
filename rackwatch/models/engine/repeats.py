"""The one thing that event rules remember: when each device last had the same event."""

from dataclasses import dataclass, field, replace

from rackwatch.core.devices import owner_of
from rackwatch.models.xid_catalogue import Escalation

MAX_BURSTS = 32  # Of one event on one device.
MAX_KEYS = 4096

_BOOT = "boot"
_SETTLE_MS = 300_000  # Links train, and are set up again, for so long after a boot.


@dataclass(frozen=True, slots=True)
class Burst:
    """Events of one code on one device that came together, and so count once."""

    at_ms: int
    spot: str | None = ""  # None if they were at several.
    witness: str = ""


@dataclass(slots=True)
class Repeats:
    """The latest bursts, by "signal device". The key that has been quiet longest makes room.

    An event that is delivered twice falls into its own burst, and so counts once.
    """

    bursts: dict[str, list[Burst]] = field(default_factory=dict)

    def count(self, signal: str, device: str, at_ms: int, escalation: Escalation) -> int:
        """Notes an event, and says how many separate times it has now been seen."""
        since_ms = at_ms - int(escalation.within_s * 1000)
        if escalation.per_boot:
            boots = self.bursts.get(f"{_BOOT} {owner_of(device)}", ())
            since_ms = max([since_ms, *(b.at_ms + _SETTLE_MS for b in boots if b.at_ms <= at_ms)])
        new = Burst(at_ms, escalation.spot, escalation.witness)
        bursts = self._add(f"{signal} {device}", new, int(escalation.burst_s * 1000))
        alike = (b for b in bursts if b.spot == new.spot and since_ms <= b.at_ms <= at_ms)
        return len({burst.witness or burst.at_ms for burst in alike})

    def note_boot(self, node: str, at_ms: int) -> None:
        self._add(f"{_BOOT} {node}", Burst(at_ms), 0)

    def forget(self, target: str, until_ms: int) -> None:
        """For a device, or all of a node's, that has been mended or replaced."""
        for key, bursts in self.bursts.items():
            signal, _, device = key.partition(" ")
            if signal != _BOOT and target in (device, owner_of(device)):
                bursts[:] = [burst for burst in bursts if burst.at_ms > until_ms]

    def _add(self, key: str, new: Burst, burst_ms: int) -> list[Burst]:
        bursts = self.bursts[key] = self.bursts.pop(key, [])
        if len(self.bursts) > MAX_KEYS:
            del self.bursts[next(iter(self.bursts))]
        for i, burst in enumerate(bursts):
            if burst == new or abs(new.at_ms - burst.at_ms) < burst_ms:
                bursts[i] = burst if burst.spot == new.spot else replace(burst, spot=None)
                return bursts
        bursts.append(new)
        del bursts[:-MAX_BURSTS]
        return bursts
