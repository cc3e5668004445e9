"""The small files in which the agent remembers things across restarts."""

import fcntl
import logging
import os
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO, TypeVar

from rackwatch.core.errors import InputError
from rackwatch.core.records import from_json, to_json

T = TypeVar("T")

log = logging.getLogger(__name__)


def recall(shape: type[T], path: Path | None) -> T | None:
    """A file that cannot be read must not stop the agent: it starts afresh, and says so."""
    if path is None:
        return None
    try:
        return from_json(shape, path.read_bytes())
    except FileNotFoundError:
        return None
    except (OSError, InputError) as error:
        log.warning("%s cannot be read, so it is ignored: %s", path, error)
        return None


def remember(record: object, path: Path | None) -> bool:
    """Replaces the file whole or not at all, and returns whether the record is safe."""
    if path is None:
        return True
    draft = path.with_suffix(".new")
    try:
        with draft.open("wb") as file:
            file.write(to_json(record))
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
        sync(path.parent)
    except OSError as error:
        log.warning("%s cannot be written: %s", path, error.strerror)
        return False
    return True


def sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


@contextmanager
def as_owner(directory: Path) -> Iterator[None]:
    """Has root work in the agent's directory as the agent's user, whose it is or will be.

    So the agent can open what root makes there, and root follows no link that the agent could not.
    It changes the whole process, so it is for commands and not for the agent's threads.
    """
    owner = next(filter(os.path.exists, (directory, *directory.parents))).stat()
    with ExitStack() as undo:
        if os.geteuid() == 0 != owner.st_uid:
            group = os.getegid()
            try:
                os.setegid(owner.st_gid)
                undo.callback(os.setegid, group)
                os.seteuid(owner.st_uid)
                undo.callback(os.seteuid, 0)
            except OSError as error:  # As in a container that has dropped its capabilities.
                log.warning("cannot act as the owner of %s: %s", directory, error.strerror)
        yield


def try_lock(path: Path, wait_s: float = 0, *, shared: bool = False) -> IO[bytes] | None:
    """The lock lasts until every process that has the file has closed it, or is gone."""
    # A shared lock needs only the right to read.
    file = os.fdopen(os.open(path, os.O_CREAT, 0o644), "rb") if shared else path.open("ab")
    deadline = time.monotonic() + wait_s
    while True:
        try:
            fcntl.flock(file, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | fcntl.LOCK_NB)
            return file
        except BlockingIOError:
            if time.monotonic() >= deadline:
                file.close()
                return None
            time.sleep(0.05)
