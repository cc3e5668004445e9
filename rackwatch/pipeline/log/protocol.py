"""What workers need of a log. Delivery is at least once, in order within a partition."""

from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple, Protocol

Topic = Literal["telemetry", "control", "series"]

# A record is kept until each of its topic's groups has committed past it.
GROUPS: dict[Topic, tuple[str, ...]] = {
    "telemetry": ("writer", "detector"),
    "control": ("controller", "history"),
    "series": ("assembler",),
}


class FencedError(RuntimeError):
    """The failure of an appender whose topic a later holder has taken.

    The earlier holder must stop deciding and stand by.
    """


class Record(NamedTuple):
    """One message, with its place in its partition."""

    offset: int
    value: bytes


class DeadLetter(NamedTuple):
    """A note of when and why a message was set aside."""

    at_ms: int
    reason: str


class Reader(Protocol):
    """One member of a group. It starts from the group's committed offsets."""

    def poll(self, timeout_s: float) -> dict[int, list[Record]]:
        """A bounded number of bytes of the next records, by partition. Waits only for the first."""

    def partitions(self) -> frozenset[int]:
        """The partitions that this member holds now.

        One that is lost and regained is missing after at least one `poll`, and is then read again
        from the group's commit.
        """

    def partition_of(self, key: str) -> int:
        """Where a message with this key goes."""

    def commit(self, next_offsets: Mapping[int, int]) -> None:
        """The group never needs the records before these offsets again."""

    def lag(self) -> int:
        """Records in this member's partitions that it has not polled. Never 0 when in doubt."""

    def close(self) -> None: ...


class Appender(Protocol):
    """The one fenced writer of a topic with one partition. It belongs to one thread."""

    def append(self, values: Sequence[bytes]) -> None:
        """All of the values or none. After `UnavailableError` either may be so: call it again.

        Raises `FencedError` once a later `Log.exclusive` has returned, or if the fence has lapsed
        in an outage. Then only reading the log again tells what was appended.
        """

    def save(self, name: str, state: bytes) -> None:
        """As `Log.save`, but fenced, so that an old holder cannot replace a newer snapshot."""

    def close(self) -> None: ...


class Log(Protocol):
    """The durable, ordered topics that workers talk through.

    Safe to share between threads. Any method may raise `UnavailableError`.
    """

    def append(self, topic: Topic, messages: Sequence[tuple[str, bytes]]) -> None:
        """Takes (key, value) pairs, and returns once they would survive a crash."""

    def broadcast(self, topic: Topic, value: bytes) -> None:
        """Appends to every partition."""

    def exclusive(self, topic: Topic) -> Appender:
        """Fences every earlier appender. Readers see all that those wrote before `lag` is 0."""

    def reader(self, topic: Topic, group: str) -> Reader: ...

    def set_aside(self, value: bytes, reason: str) -> None:
        """Keeps a message that cannot be read, for a person to look at."""

    def dead_letters(self, limit: int) -> list[DeadLetter]:
        """Why messages were set aside, newest first."""

    def save(self, name: str, state: bytes) -> None:
        """Durably replaces a checkpoint."""

    def load(self, name: str) -> bytes | None: ...

    def close(self) -> None: ...
