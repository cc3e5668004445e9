"""Posts bodies over many connections. A thread for each would take more CPU than the server."""

import asyncio
import re
import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import Future

import uvloop

from benchmarks.feeds import Form
from benchmarks.systems import PATIENCE_S, System
from rackwatch.api.listener import allow_many_connections


class Senders:
    """One round of bodies is in flight while the caller makes the next."""

    def __init__(self, system: System, form: Form) -> None:
        allow_many_connections()
        self._system, self._connections = system, form.connections
        lines = [f"POST {form.path} HTTP/1.1", f"Host: {system.address}"]
        lines += (f"{name}: {value}" for name, value in form.headers.items())
        self._head = "\r\n".join([*lines, "Content-Length: %d\r\n\r\n"]).encode()
        self._streams: dict[int, tuple[asyncio.StreamReader, asyncio.StreamWriter]] = {}
        self._round: Future | None = None
        self._loop = uvloop.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()

    def send(self, bodies: Sequence[bytes]) -> None:
        """Begins once the round before has been answered, so that each series stays in order."""
        self.wait()
        self._round = asyncio.run_coroutine_threadsafe(self._send_all(bodies), self._loop)

    def wait(self) -> None:
        """Raises if the server refused a body."""
        if self._round:
            self._round.result(PATIENCE_S)

    def close(self) -> None:
        for _, writer in self._streams.values():
            self._loop.call_soon_threadsafe(writer.close)
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    async def _send_all(self, bodies: Sequence[bytes]) -> None:
        waiting, count = iter(bodies), min(len(bodies), self._connections)
        await asyncio.gather(*(self._post_each(number, waiting) for number in range(count)))

    async def _post_each(self, number: int, bodies: Iterator[bytes]) -> None:
        if number not in self._streams:
            self._streams[number] = await asyncio.open_connection("127.0.0.1", self._system.port)
        reader, writer = self._streams[number]
        for body in bodies:
            writer.write(self._head % len(body) + body)
            head = await reader.readuntil(b"\r\n\r\n")
            length = re.search(rb"(?i)content-length: *(\d+)", head)
            text = await reader.readexactly(int(length[1]) if length else 0)
            if not head.startswith(b"HTTP/1.1 2"):
                raise ConnectionError(f"{self._system.name}: {(head + text).decode()}")
