"""What the agent needs of a source of telemetry."""

from typing import Protocol

from rackwatch.core.records import Item


class AbsentError(Exception):
    """The error for hardware or software that is not on this machine, which is no fault.

    The text says why.
    """


class Source(Protocol):
    """Something that the agent polls for telemetry.

    The agent calls each source from a thread of its own, so one may block without the rest.

    Making a source does no I/O. It connects in `read`, and again there after a failure.
    """

    def read(self, now_ms: int) -> list[Item]:
        """One reading. Raises `AbsentError`, or `UnavailableError` with the cause and the cure."""

    def close(self) -> None: ...
