"""A real `rackwatch serve` process on a free loopback port."""

import os
import re
import signal
import subprocess
import sys
import time

import httpx
import numpy as np

from rackwatch.core import frames
from rackwatch.core.blocks import Block, Schema
from rackwatch.core.times import now_ms, to_iso

RACKWATCH = [sys.executable, "-m", "rackwatch.cli.main"]


def environment(**more):
    """Ours, without whatever would point a command at a real service."""
    return {k: v for k, v in os.environ.items() if not k.startswith("RACKWATCH_")} | more


def run_rackwatch(*arguments, **variables):
    command = [*RACKWATCH, *map(str, arguments)]
    return subprocess.run(
        command, capture_output=True, text=True, env=environment(**variables), timeout=120
    )


def eventually(check, timeout_s=60):
    """What `check` returns, once that is true."""
    deadline = time.monotonic() + timeout_s
    while not (result := check()):
        assert time.monotonic() < deadline, f"still {result!r} after {timeout_s} s"
        time.sleep(0.05)
    return result


def body_of(*items):
    return b"".join(frame for item in items for _, frame in frames.encode(item))


def power(node, watts, last_ms=None):
    """Readings of the node's first GPU, a second apart, that end now unless told otherwise."""
    count = len(watts)
    times = (now_ms() if last_ms is None else last_ms) - 1000 * np.arange(count)[::-1]
    values = np.array(watts, float)[:, None]
    schema = Schema("test", "gpu", ("power_w",))
    return Block(schema, (f"{node}/gpu0",), np.zeros(count, int), times, values)


class Serving:
    """A `with` block starts it, and at its end kills it if it still runs."""

    def __init__(self, directory, *arguments, data_dir=None, launcher=RACKWATCH, **variables):
        self.data_dir = data_dir or directory / "data"
        self._output = directory / "serve.log"
        self._command = [*launcher, "serve", "--listen", "127.0.0.1:0", "--data-dir", self.data_dir]
        self._command += arguments
        self._environment = environment(**variables)
        self.http = httpx.Client(timeout=60, trust_env=False)

    def __enter__(self):
        try:
            self.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self.stop(signal.SIGKILL)
        self.http.close()

    def start(self):
        with self._output.open("wb") as output:
            self.process = subprocess.Popen(self._command, stderr=output, env=self._environment)

        def announced():
            assert self.process.poll() is None, self.output
            return re.search(r"listening on (\S+),", self.output)

        self.url = self.http.base_url = eventually(announced)[1]
        eventually(lambda: self.http.get("/readyz").is_success)

    def stop(self, number=signal.SIGTERM):
        """Its exit status."""
        self.process.send_signal(number)
        return self.process.wait(60)

    @property
    def output(self):
        return self._output.read_text()

    def get(self, path, **parameters):
        response = self.http.get(f"/api/v1/{path}", params=parameters)
        assert response.status_code == 200, response.text
        return response.json()

    def post(self, body, content_type="application/octet-stream", **headers):
        headers = {name.replace("_", "-"): value for name, value in headers.items()}
        headers["content-type"] = content_type
        return self.http.post("/api/v1/ingest", content=body, headers=headers)

    def send(self, *items):
        response = self.post(body_of(*items))
        assert response.status_code == 200, response.text
        return response.json()

    def settle(self):
        """Waits until the writer has stored everything that was acknowledged."""
        eventually(lambda: self.get("status")["workers"]["writer"]["lag"] == 0)

    def values(self, device, metric, **parameters):
        series = self.get("series", device=device, metric=metric, start=to_iso(0), **parameters)
        return [value for _, value in series["points"]]
