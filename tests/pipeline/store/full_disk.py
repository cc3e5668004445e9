"""Takes a store through a full disk, in a process of its own: `full_disk DIRECTORY fill|limit`."""

import resource
import shutil
import signal
import sys
from contextlib import closing, contextmanager, nullcontext
from pathlib import Path

import pytest

from rackwatch.core.errors import UnavailableError
from rackwatch.core.settings.storage import StoreSettings
from rackwatch.pipeline.store import open_store
from tests.support.stores import DAY, T0, block, expected_rollups, samples, stored_rollups


@contextmanager
def filled(directory):
    with (directory / "filler").open("wb", buffering=0) as filler:
        filler.write(bytes(shutil.disk_usage(directory).free))
    yield
    (directory / "filler").unlink()


@contextmanager
def limited():
    signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (16, before[1]))
    yield
    resource.setrlimit(resource.RLIMIT_FSIZE, before)


def main(directory, real):
    settings = StoreSettings(reserve_mib=4)
    old, kept, late = (
        block(["power_w", "x"], [("n1/gpu0", at, 1, 2)]) for at in (T0 - DAY, T0, T0 + 1)
    )
    with closing(open_store(settings, directory)) as store:
        store.roll_up(store.write([old, kept]))
        with filled(directory) if real else limited():
            for _ in range(2):
                with pytest.raises(UnavailableError, match="full disk" if real else "unavailable"):
                    store.write([late])
            assert samples(store.history(T0, T0 + DAY)) == samples([kept])
            if real:  # The reserve's room lets old data go.
                store.expire(T0, 0)
                assert list(store.history(0, T0)) == []
        store.roll_up(store.write([late]))
        assert (directory / "reserve").stat().st_size == 4 * 2**20
    with (
        filled(directory) if real else nullcontext(),
        closing(open_store(settings, directory)) as store,
    ):
        assert samples(store.history(T0, T0 + DAY)) == samples([kept, late])
        assert stored_rollups(store) == expected_rollups([old, kept, late])


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2] == "fill")
