import bz2
import gzip
import os
import random
import threading

import pytest

from rackwatch.core.errors import InputError
from rackwatch.traces.readers.base import Hints
from rackwatch.traces.readers.detect import read_file
from tests.traces.readers.reading import read_content, read_path

TABLE = "timestamp,node,gpu,Temp (°F)\n1800000000,nœud,0,140\n1800000001,nœud,0,149\n"
SERIES = {"nœud/gpu0 temperature_c": [60, 65]}
ENCODINGS = ["utf-8", "utf-8-sig", "cp1252"]
ENCODINGS += [f"utf-{bits}{order}" for bits in (16, 32) for order in ("", "-le", "-be")]


@pytest.mark.parametrize("pack", [bytes, gzip.compress, bz2.compress])
@pytest.mark.parametrize("encoding", ENCODINGS)
def test_every_encoding_and_compression_reads_the_same(tmp_path, encoding, pack):
    reading = read_content(tmp_path, pack(TABLE.encode(encoding)))
    assert (reading.series, reading.warnings) == (SERIES, [])


def test_a_last_line_cut_inside_its_degree_sign_is_skipped(tmp_path):
    rows = "".join(f"{1800000000 + i},0,140 °F\n" for i in range(30))
    reading = read_content(tmp_path, f"timestamp,gpu,temp\n{rows}".encode()[:-3])
    assert reading.series == {"node/gpu0 temperature_c": [60] * 29}
    assert reading.warnings


def test_a_pipe_is_read_once_and_its_bytes_are_counted(tmp_path):
    pipe, content, counts = tmp_path / "pipe", gzip.compress(TABLE.encode("utf-16")), []
    os.mkfifo(pipe)
    writer = threading.Thread(target=pipe.write_bytes, args=(content,))
    writer.start()
    [block] = read_file(pipe, Hints(), pytest.fail, counts.append)
    writer.join()
    assert block.values.round(6).tolist() == [[60], [65]]
    assert sum(counts) == len(content)


def test_a_cut_gzip_keeps_its_whole_lines(tmp_path):
    powers = random.Random(1).choices(range(1, 1000), k=3000)
    rows = "".join(f"{1800000000 + i},0,{power}\n" for i, power in enumerate(powers))
    packed = gzip.compress(f"timestamp,gpu,power_w\n{rows}".encode())
    for size in range(4000, 4010):
        reading = read_content(tmp_path, packed[:size])
        found = reading.series["node/gpu0 power_w"]
        assert len(found) > 500 and found == powers[: len(found)]
        assert reading.warnings == [
            f"{tmp_path}/recording: the compressed file is cut short;"
            " what came before the cut was read"
        ]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "empty"),
        (b" \r\n\n", "empty"),
        (random.Random(1).randbytes(5000), "binary"),
        (b"PK\x03\x04rest", "save the sheet as CSV"),
        (b"\x1f\x8b" + b"rubbish" * 9, "corrupt"),
        (b"PAR1" + bytes(50), "Parquet file is cut short"),
        (b"Dear all,\nthe rack is fine.\n", "not recognised"),
        (b'[{"a": 1,\n"b": 2},\n{"a": 3}]', "not recognised"),
        (b"timestamp,gpu,power_w\n", "no readings"),
    ],
    ids=range(9),
)
def test_an_unreadable_file_is_named_with_the_cause(tmp_path, content, cause):
    with pytest.raises(InputError, match=f"^{tmp_path}/recording: .*{cause}"):
        read_content(tmp_path, content)


def test_a_missing_file_or_a_folder_is_bad_input(tmp_path):
    with pytest.raises(InputError, match="absent: No such file"):
        read_path(tmp_path / "absent")
    with pytest.raises(InputError, match="Is a directory"):
        read_path(tmp_path)
