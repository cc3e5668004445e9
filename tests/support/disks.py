"""A disk that really fills."""

import errno
import resource
import shutil
import subprocess
from contextlib import contextmanager


class SmallDisk:
    """A tmpfs where mounting is allowed. Elsewhere, a limit on the size of a process's files."""

    def __init__(self, directory, mib):
        self.directory = directory
        self._mount = ["mount", "-t", "tmpfs", "-o", f"size={mib}m", "tmpfs", directory]

    def __enter__(self):
        self.directory.mkdir()
        self.mounted = (
            shutil.which("mount") is not None
            and subprocess.run(self._mount, capture_output=True).returncode == 0
        )
        return self

    def __exit__(self, *_):
        if self.mounted:
            subprocess.run(["umount", self.directory], check=True)

    def full(self, pid):
        return self._filled() if self.mounted else _files_limited(pid)

    @contextmanager
    def _filled(self):
        filler = self.directory / "filler"
        with filler.open("wb", buffering=0) as file:
            try:
                while True:
                    file.write(bytes(2**20))
            except OSError as error:
                assert error.errno == errno.ENOSPC
        try:
            yield
        finally:
            filler.unlink()


@contextmanager
def _files_limited(pid):
    earlier = resource.prlimit(pid, resource.RLIMIT_FSIZE)
    resource.prlimit(pid, resource.RLIMIT_FSIZE, (16, earlier[1]))
    try:
        yield
    finally:
        resource.prlimit(pid, resource.RLIMIT_FSIZE, earlier)
