"""A real `rackwatch collect` process, and a loopback stand-in for the service that it sends to."""

import asyncio
import io
import json
import signal
import subprocess
import threading
import time
from contextlib import closing
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from rackwatch.core import frames
from rackwatch.core.blocks import Block
from rackwatch.core.records import Event, Inventory
from tests.support.serving import RACKWATCH, environment

ACCEPTED = 200, {"refused": []}


def xid_line(sequence, xid=79, pci="0000:1a:00", uptime_s=5):
    return f"3,{sequence},{int(uptime_s * 1e6)},-;NVRM: Xid (PCI:{pci}): {xid}, pid=1, name=a, x\n"


def with_topics(settings):
    """Makes the topics as `serve` does, and returns the site file's `kafka` section."""
    from rackwatch.core.connections.kafka import Connection
    from rackwatch.pipeline.log.kafka import topics

    with closing(Connection(settings)) as connection:
        connection.run(topics.prepare(connection), 120)
    return settings.model_dump(mode="json", exclude_defaults=True)


def kafka_items(settings, key="r0"):
    """All that the telemetry topic holds under one key."""
    from aiokafka import AIOKafkaConsumer

    async def read():
        options = {"bootstrap_servers": list(settings.brokers), "auto_offset_reset": "earliest"}
        async with AIOKafkaConsumer(settings.named("telemetry"), **options) as consumer:
            ends = await consumer.end_offsets(list(consumer.assignment()))
            return [await consumer.getone() for _ in range(sum(ends.values()))]

    messages = asyncio.run(read())
    return frames.Decoder().decode(m.value for m in messages if m.key == key.encode()).items


class Receiver:
    """Keeps what it accepts. `answer` gives the status and the reply for a request."""

    def __init__(self, tls=None):
        self.answer = lambda headers, body: ACCEPTED
        self.bodies, self.arrivals = [], []
        self.clock_offset_s = 0
        receiver = self

        class Handler(BaseHTTPRequestHandler):
            protocol_version = "HTTP/1.1"
            disable_nagle_algorithm = True

            def do_POST(self):
                body = self.rfile.read(int(self.headers.get("content-length", 0)))
                status, document = receiver.answer(self.headers, body)
                if (status, document) == ACCEPTED:
                    receiver.arrivals.append(time.monotonic())
                    receiver.bodies.append(body)
                text = (document if isinstance(document, str) else json.dumps(document)).encode()
                self.send_response_only(status)
                self.send_header(
                    "Date", self.date_time_string(time.time() + receiver.clock_offset_s)
                )
                self.send_header("Content-Length", str(len(text)))
                self.end_headers()
                self.wfile.write(text)

            def do_GET(self):
                self.do_POST()

            def log_message(self, *_):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self._server.handle_error = lambda *_: None  # Agents are killed in mid-request.
        if tls:
            self._server.socket = tls.wrap_socket(self._server.socket, server_side=True)
        self.url = f"http{'s' if tls else ''}://127.0.0.1:{self._server.server_port}"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=[0.02], daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()

    def go_down(self):
        self.answer = lambda headers, body: (503, {"error": "the log is full"})

    def come_back(self):
        self.answer = lambda headers, body: ACCEPTED

    def items(self, shape=object):
        """In the order of their arrival."""
        decoder, stream = frames.Decoder(), io.BytesIO(b"".join(self.bodies))
        decoded = (decoder.decode([frame]) for frame in frames.split(stream))
        return [item for each in decoded for item in each.items if isinstance(item, shape)]

    def events(self, code):
        return [event for event in self.items(Event) if event.code == code]

    def inventories(self):
        return self.items(Inventory)

    def values(self, device, metric):
        return [
            row[block.schema.columns[metric]]
            for block in self.items(Block)
            if metric in block.schema.columns
            for place, row in zip(block.device_index, block.values, strict=True)
            if block.devices[place] == device
        ]


class Collecting:
    """A `with` block starts the agent of node n1, and at its end kills it if it still runs."""

    def __init__(self, directory, url, *arguments, site=None, **variables):
        config = directory / "agent-site.yaml"
        config.write_text(json.dumps(site or {"agent": {"interval_s": 0.1}}))
        self._output = directory / "agent.log"
        self._command = [*RACKWATCH, "collect", "--config", config, "--to", url, "--node", "n1"]
        self._command += ["--data-dir", directory / "agent", *arguments]
        self._environment = environment(**variables)

    def __enter__(self):
        with self._output.open("ab") as output:
            self.process = subprocess.Popen(self._command, stderr=output, env=self._environment)
        return self

    def __exit__(self, *_):
        self.stop(signal.SIGKILL)

    def stop(self, number=signal.SIGTERM):
        self.process.send_signal(number)
        return self.process.wait(60)

    @property
    def output(self):
        return self._output.read_text()
