"""The `rackwatch` command with its clock set back: `python -m benchmarks.set_back MS ARGUMENT...`.

Frames hold their times, so a server must believe that it is the time of a feed that was made
earlier. Its clock runs at the usual pace.
"""

import runpy
import sys
import time

if __name__ == "__main__":
    back_ns, true_ns = int(sys.argv.pop(1)) * 10**6, time.time_ns
    time.time_ns = lambda: true_ns() - back_ns
    time.time = lambda: time.time_ns() / 1e9
    runpy.run_module("rackwatch.cli.main", run_name="__main__")
