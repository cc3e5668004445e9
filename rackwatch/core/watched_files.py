"""Tells when files are to be read again."""

from collections.abc import Callable
from pathlib import Path


class WatchedFiles:
    """Some files, watched for a change. Setting `asked` counts as one."""

    def __init__(self, paths: Callable[[], list[Path]]) -> None:
        self._paths = paths
        self._seen = self._loaded = self._stamps()
        self.asked = False

    def are_due(self) -> bool:
        before, self._seen = self._seen, self._stamps()
        # Half a file can be valid, so a change counts only once the files have stood still.
        due = self._seen == before and (self.asked or self._seen != self._loaded)
        if due:
            self.asked, self._loaded = False, self._seen
        return due

    def _stamps(self) -> list[object]:
        return [_stamp(path) for path in self._paths()]


def _stamp(path: Path) -> object:
    try:
        status = path.stat()
    except OSError as error:
        return error.errno  # Loading will report it.
    return status.st_ino, status.st_size, status.st_ctime_ns  # A `chmod` may mend a file too.
