"""Fits the process's memory management to a steady stream of large, short-lived arrays."""

import ctypes
import gc
import os
import platform
import sys

import pyarrow as pa

_M_TRIM_THRESHOLD, _M_MMAP_MAX, _M_ARENA_MAX = -1, -4, -8  # From glibc's malloc.h.
# By default each of chDB's 30 threads keeps freed blocks of up to 32 kB, which comes to 50 MB.
_CHDB_ALLOCATOR = "dirty_decay_ms:20000,prof:false,narenas:1,percpu_arena:disabled,tcache_max:256"


def keep_for_reuse() -> None:
    """For a process that only serves or replays. Call it before the embedded store is opened.

    Memory that is handed back after each insert must be faulted in and zeroed for the next.
    """
    os.environ.setdefault("JE_MALLOC_CONF", _CHDB_ALLOCATOR)
    if platform.libc_ver()[0] == "glibc":
        pa.set_memory_pool(pa.system_memory_pool())  # Arrow and NumPy then reuse each other's.
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_ARENA_MAX, 1)  # Threads take turns anyway, and each arena would keep its own.
        mallopt(_M_MMAP_MAX, 0)
        mallopt(_M_TRIM_THRESHOLD, 512 * 2**20)
    # A batch makes thousands of tuples and no cycles; by default each 700 start a collection.
    gc.set_threshold(50_000, 10, 10)
    _leave_pandas_out()


class _NoPandas:
    """An import hook that makes pandas seem not to be installed."""

    def find_spec(self, name: str, *_: object, **__: object) -> None:
        if name == "pandas":
            raise ModuleNotFoundError(name=name)


def _leave_pandas_out() -> None:
    """pyarrow looks for pandas once, at its first array, and would load 35 MB of it for nothing."""
    sys.meta_path.insert(0, hook := _NoPandas())
    try:
        pa.array([])
    finally:
        sys.meta_path.remove(hook)
