"""How a node's agent and its standby take turns in one directory.

Only the holder of the first lock runs, so the spool, the boot, the GPUs' names and the place in the
kernel log have one writer at a time. The agent asks for its turn by holding the second lock, which
ends with it, however it dies.
"""

import logging
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from rackwatch.collectors.state import try_lock
from rackwatch.core.errors import InputError

_RUNNING, _ASKING = "agent.lock", "turn.lock"
_LOOK_EVERY_S = 0.25
_GIVE_WAY_S = 15  # Twice what a standby allows its sources and its sender to stop.

log = logging.getLogger(__name__)


@contextmanager
def agents_turn(directory: Path) -> Iterator[None]:
    """Has the directory to itself until the block ends, once any standby has stopped."""
    with ExitStack() as stack:
        for name, wait_s in ((_ASKING, 1), (_RUNNING, _GIVE_WAY_S)):
            with _naming_errors(directory):
                directory.mkdir(parents=True, exist_ok=True)
                lock = try_lock(directory / name, wait_s)
            if lock is None:
                raise InputError(
                    f"an agent is running in {directory}; stop it, or give another --data-dir"
                )
            stack.enter_context(lock)
        yield


@contextmanager
def standbys_turn(directory: Path, stop: threading.Event) -> Iterator[threading.Event | None]:
    """Waits until no agent runs or asks to. Gives None if `stop` is set first.

    Otherwise it gives an event that is set when the turn must end.
    """
    lock = None
    with _naming_errors(directory):
        directory.mkdir(parents=True, exist_ok=True)
        while not (lock or stop.wait(_LOOK_EVERY_S)):
            lock = None if _is_asked_for(directory) else try_lock(directory / _RUNNING)
    if lock is None:
        yield None
        return
    over = threading.Event()

    def watch() -> None:
        try:
            while not (stop.wait(_LOOK_EVERY_S) or _is_asked_for(directory)):
                pass
        except OSError as error:
            log.error("cannot tell whether the agent is back, so giving way: %s", error)
        over.set()

    threading.Thread(target=watch, name="turn", daemon=True).start()
    with lock:
        yield over


def _is_asked_for(directory: Path) -> bool:
    if probe := try_lock(directory / _ASKING, shared=True):
        probe.close()
    return probe is None


@contextmanager
def _naming_errors(directory: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(f"{directory}: {error.strerror}; give another --data-dir") from None
