import io
import random

import pyarrow as pa
import pytest
from pyarrow import parquet

from rackwatch.core.blocks import Block
from rackwatch.core.jobs import EVERY_GPU
from rackwatch.core.records import Allocation, Inventory
from rackwatch.models.engine.identity import Identities
from rackwatch.traces import export
from rackwatch.traces.readers import delimited
from rackwatch.traces.readers.base import Hints
from rackwatch.traces.readers.detect import read_file
from rackwatch.traces.readers.tables import lines

T0 = 1_772_000_000
A, B = ("slurm:4711",), ("slurm:4712",)
HEADER = "timestamp,node,gpu,power_w,job_id"
CHANGES = {"n1": [(0, {0: A, 1: A}), (20, {0: A}), (40, {0: B, 1: B})]}


def job_at(second, gpu):
    return "4712" if second >= 40 else "" if gpu and second >= 20 else "4711"


ROWS = [f"{T0 + s},n1,{gpu},300,{job_at(s, gpu)}" for s in range(60) for gpu in (0, 1)]


def read(tmp_path, *texts):
    items = []
    for number, text in enumerate(texts):
        path = tmp_path / f"input{number}"
        path.write_bytes(text if isinstance(text, bytes) else "\n".join([*text, ""]).encode())
        items += read_file(path, Hints(), pytest.fail, lambda _: None)
    return items


def history(items):
    """Each node's jobs at the end of each second in which they changed."""
    known = Identities()
    for each in sorted((i for i in items if isinstance(i, Inventory)), key=lambda i: i.time_ms):
        known.update(each)
    return {
        node: list({ms // 1000 - T0: jobs for ms, jobs in changes}.items())
        for node, changes in known.jobs.items()
    }


@pytest.mark.parametrize("column", ["job_id", "hpc_job", "JobID"])
def test_a_job_column_gives_one_inventory_for_each_change(tmp_path, column):
    items = read(tmp_path, [HEADER.replace("job_id", column), *ROWS])
    assert history(items) == CHANGES
    assert sum(isinstance(item, Inventory) for item in items) == 3
    assert {i.schema.metrics for i in items if isinstance(i, Block)} == {("power_w",)}


def test_a_posted_table_gives_the_same():
    body = io.BytesIO("\n".join([HEADER, *ROWS]).encode())
    assert history(delimited.read_strictly(body)) == CHANGES


@pytest.mark.parametrize("rows", [ROWS[::2] + ROWS[1::2], random.Random(0).sample(ROWS, 120)])
def test_the_order_of_rows_and_the_cuts_between_batches_do_not_matter(tmp_path, monkeypatch, rows):
    monkeypatch.setattr(lines, "CHUNK_BYTES", 200)
    assert history(read(tmp_path, [HEADER, *rows])) == CHANGES


def test_each_gpu_may_have_a_file_of_its_own(tmp_path):
    assert history(read(tmp_path, [HEADER, *ROWS[::2]], [HEADER, *ROWS[1::2]])) == CHANGES


def test_a_long_table_names_jobs_too(tmp_path):
    rows = [row.replace(",300,", ",power_w,300,") for row in ROWS]
    assert history(read(tmp_path, ["timestamp,node,gpu,metric,value,job_id", *rows])) == CHANGES


def test_parquet_may_hold_job_ids_as_floats(tmp_path):
    columns = {"timestamp": [T0, T0 + 1], "node": ["n1"] * 2, "power_w": [1, 2]}
    parquet.write_table(pa.table(columns | {"job_id": [4711.0, None]}), file := io.BytesIO())
    assert history(read(tmp_path, file.getvalue())) == {"n1": [(0, {0: A}), (1, {})]}


@pytest.mark.parametrize(
    ("cell", "jobs"),
    [
        *((blank, ()) for blank in ("", " ", "N/A", "nan", "-", "0", "None")),
        *((cell, A) for cell in ("4711.0", " 4711", "slurm:4711")),
        ('"4712,4711"', A + B),
        ("4711_3", ("slurm:4711_3",)),
        ("pod:ml/a pod:ml/b", ("pod:ml/a", "pod:ml/b")),
    ],
)
def test_how_a_cell_is_read(tmp_path, cell, jobs):
    items = read(tmp_path, [HEADER, f"{T0},n1,0,300,{cell}"])
    assert history(items) == {"n1": [(0, {0: jobs} if jobs else {})]}


def test_prometheus_own_job_names_no_workload(tmp_path):
    table = ["timestamp,node,gpu,power_w,job", f"{T0},n1,0,300,4711"]
    series = [f'DCGM_FI_DEV_POWER_USAGE{{Hostname="n1",gpu="0",job="4711"}} 300 {T0}000']
    assert history(read(tmp_path, table, series)) == {}


def series(second, gpu, job, name="DCGM_FI_DEV_POWER_USAGE"):
    label = f',hpc_job="{job}"' if job else ""
    return f'{name}{{Hostname="n1",gpu="{gpu}"{label}}} 300 {round((T0 + second) * 1000)}'


def test_an_exporters_labels_give_the_same(tmp_path):
    page = [series(s, gpu, job_at(s, gpu)) for gpu in (0, 1) for s in range(60)]
    other_exporter = [series(s + 0.5, 0, "", "DCGM_FI_DEV_GPU_TEMP") for s in range(60)]
    assert history(read(tmp_path, page + other_exporter)) == CHANGES


def test_a_shared_gpu_has_all_the_jobs_of_one_instant(tmp_path):
    page = [series(0, 0, "4711"), series(0, 0, "4712"), series(1, 0, "4712")]
    assert history(read(tmp_path, page)) == {"n1": [(0, {0: A + B}), (1, {0: B})]}


def test_grafana_gives_each_job_a_column(tmp_path):
    names = (series(0, 0, job).split()[0].replace('"', '""') for job in ("4711", "", "4712"))
    header = ",".join(["Time", *(f'"{name}"' for name in names)])
    items = read(tmp_path, [header, f"{T0},300,,", f"{T0 + 1},,70,", f"{T0 + 2},,,300"])
    assert history(items) == {"n1": [(0, {0: A}), (1, {}), (2, {0: B})]}


@pytest.mark.parametrize("suffix", [".csv", ".parquet"])
def test_an_exported_table_has_the_jobs_without_its_second_file(tmp_path, suffix):
    whole_node = Allocation("jobset:ml/t", 0, (EVERY_GPU,))
    items = read(tmp_path, [HEADER, *ROWS], ["timestamp,node,gpu,power_w", f"{T0},n2,3,300"])
    export.write([*items, Inventory(0, "n2", allocations=(whole_node,))], tmp_path / f"x{suffix}")
    found = history(read(tmp_path, (tmp_path / f"x{suffix}").read_bytes()))
    assert found == CHANGES | {"n2": [(0, {3: ("jobset:ml/t",)})]}
