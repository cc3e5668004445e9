"""Small bodies that come to gigabytes. As a program, it offers them under a cap on its memory."""

import gzip
import json
import re
import resource
import struct
import sys
from contextlib import closing
from pathlib import Path

import zstandard

from rackwatch.api.ingest import take_alone
from rackwatch.core import frames
from rackwatch.core.errors import LimitError
from rackwatch.core.settings.site import Site
from rackwatch.core.topology import Topology
from rackwatch.pipeline.backpressure import Backpressure
from rackwatch.pipeline.ingest import Ingest
from rackwatch.pipeline.log.sqlite import SqliteLog

MIB = 2**20
HEADROOM_BYTES = 450 * MIB


def frame(number, layout, payload, padding=b""):
    layout = layout and zstandard.compress(layout, 1) + padding
    payload = zstandard.compress(payload, 1)
    header = struct.pack("<4sBBII", frames.MAGIC, 1, number, len(layout), len(payload))
    return header + layout + payload


def layout(source="s", metrics=("m",), devices=("n1",)):
    fields = {"source": source, "kind": "host", "devices": devices, "metrics": metrics}
    return json.dumps(fields).encode()


def long_named(count):
    """Frames of one row, each with a schema of its own whose names come to 4 MiB."""
    text = layout("SOURCE", [f"{i:x}".ljust(250, "_") for i in range(16_000)])
    for number in range(count):
        yield frame(0, text.replace(b"SOURCE", b"s%d" % number, 1), bytes(8 * 16_002))


def table(header, rows):
    return "\n".join([header, *rows]).encode()


def bodies():
    """Each with its name, and whether it is CSV and whether it is gzip."""
    yield "layouts", b"".join(long_named(3)) * 100, False, False
    yield "matrices", frame(0, layout(), bytes(15 * MIB)) * 100, False, False
    event = {"time_ms": 5, "device": "n1", "code": "xid.79", "text": "x" * 15 * MIB}
    yield "records", frame(1, b"", json.dumps(event).encode()) * 100, False, False
    gpus = b'{"time_ms":5,"node":"n1","gpus":[%b{}]}' % (b"{}," * 5 * MIB)
    yield "values of a record", frame(2, b"", gpus), False, False
    names = layout().replace(b'["m"]', b"[%b0]" % (b"0," * 7 * MIB))
    yield "values of a layout", frame(0, names, bytes(24)), False, False
    yield "gzip", gzip.compress(bytes(16 * MIB)) * 100, False, True
    sparse = (f"{1_700_000_000 + i},n1,0,m{i % 500},1" for i in range(150_000))
    yield "sparse table", table("timestamp,node,gpu,metric,value", sparse), True, False
    metrics = (f"1700000000,n1,0,m{i},1" for i in range(400_000))
    yield "metrics of a table", table("timestamp,node,gpu,metric,value", metrics), True, False
    header = ",".join(f"m{i}" for i in range(500_000))
    row = "1700000000,n1,0" + ",1" * 500_000
    yield "columns of a table", table(f"timestamp,node,gpu,{header}", [row]), True, False
    nodes = (f"1700000000,n{i},1" for i in range(1_500_000))
    yield "devices of a table", table("timestamp,node,leak", nodes), True, False


def refusals(directory):
    topology = Topology(Site())
    with closing(SqliteLog(directory)) as log:
        ingest = Ingest(log, lambda: topology, Backpressure(lambda: 0))
        for name, body, is_csv, zipped in bodies():
            try:
                errors = [
                    e for _, e in take_alone(ingest, body, None, is_csv, zipped).refused.values()
                ]
            except LimitError as error:
                errors = [error.with_traceback(None)]
            yield name, [str(each) for each in errors if isinstance(each, LimitError)]


def rows_read(sent):
    """As the writer and the detectors read what came straight through Kafka."""
    decoder, rows = frames.Decoder(), 0
    for batch in frames.batches(sent, 64 * MIB):
        rows += sum(len(block.within_bounds()[0]) for block in decoder.decode(batch).blocks)
    return rows


def rows_read_singly(sent):
    decoder = frames.Decoder()
    return sum(len(block) for each in sent for block in decoder.decode([each]).blocks)


def main(directory):
    used_kib = int(re.search(r"VmData:\s+(\d+)", Path("/proc/self/status").read_text())[1])
    resource.setrlimit(resource.RLIMIT_DATA, (used_kib * 1024 + HEADROOM_BYTES,) * 2)
    padded = (frame(0, layout(f"s{i}"), bytes(24), bytes(7 * MIB)) for i in range(100))
    read = [rows_read(long_named(110)), rows_read_singly(padded)]
    print(json.dumps({"read": read, "refused": dict(refusals(directory))}))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
