import csv
import shutil
import subprocess
import sys
from contextlib import ExitStack, closing
from pathlib import Path

import pytest

from rackwatch.collectors.formats.assembly import is_needed
from rackwatch.collectors.setup import Flags
from rackwatch.collectors.source import AbsentError
from rackwatch.collectors.sources import scrape
from rackwatch.collectors.sources.dcgmi import Dcgmi
from rackwatch.core.aliases import aliases
from rackwatch.core.errors import InputError, UnavailableError
from rackwatch.core.records import Event, Inventory
from rackwatch.core.settings.sources import DcgmiSettings, ScrapeSettings
from rackwatch.core.times import now_ms
from tests.collectors.endpoints import NOW, make, times, values, web_server
from tests.services import free_ports, require
from tests.support.serving import eventually


def line(field, value, gpu=0, host="h1", stamp="", **labels):
    labels = {"gpu": gpu, "UUID": f"GPU-{host}-{gpu}", "Hostname": host, **labels}
    text = ",".join(f'{name}="{each}"' for name, each in labels.items())
    return f"DCGM_FI_DEV_{field}{{{text}}} {value} {stamp}".rstrip() + "\n"


class Exporter:
    def __init__(self):
        self.page, self.status, self.requests = "", 200, []

    def __call__(self, request):
        self.requests.append(request)
        return self.status, self.page

    def source(self, setup=None, **settings):
        (made,) = make("scrape", {"scrape": [{"url": self.url, **settings}]}, **(setup or {}))
        made = self.stack.enter_context(closing(made))

        def read(after_s, *lines):
            self.page = "".join(lines) or self.page
            return made.read(NOW + 1000 * after_s)

        return read


@pytest.fixture
def exporter():
    exporter = Exporter()
    with web_server(exporter) as exporter.url, ExitStack() as exporter.stack:
        yield exporter


def codes(items):
    events = (item for item in items if isinstance(item, Event))
    return [(event.device, event.code, "sticky" in event.details) for event in events]


def jobs(items):
    return {i.node: i.jobs for i in items if isinstance(i, Inventory) and i.jobs is not None}


def test_old_and_new_names_blanks_and_partitions(exporter):
    items = exporter.source()(
        0,
        "# HELP DCGM_FI_DEV_GPU_TEMP Temperature\n",
        line("GPU_TEMP", 61, GPU_I_ID=1),
        line("GPU_TEMP", 61, GPU_I_ID=2),
        line("POWER_USAGE", 2**47 + 2),
        line("GPU_TEMP_CELSIUS", 70, gpu=1),
        line("BOARD_POWER_WATTS", 650, gpu=1),
        "go_goroutines 12\n",
    )
    assert values(items) == {
        "n001/gpu0": {"temperature_c": 61, "mig_instances": 2},
        "n001/gpu1": {"temperature_c": 70, "power_w": 650},
    }
    assert times(items) == {NOW}


def test_whose_node_it_is(exporter):
    page = line("GPU_TEMP", 61)
    assert list(values(exporter.source(node="n9")(0, page))) == ["n9/gpu0"]
    alone = {"flags": Flags(scrape=(exporter.url,))}
    assert list(values(exporter.source(alone)(0, page))) == ["h1/gpu0"]
    both = exporter.source()(0, page, line("GPU_TEMP", 62, host="h2"))
    assert sorted(values(both)) == ["h1/gpu0", "h2/gpu0"]


def test_a_frozen_exporter_is_not_passed_off_as_fresh(exporter):
    read = exporter.source()
    idle = line("GPU_TEMP", 30, gpu=1) + line("POWER_USAGE", "NaN")
    assert read(0, line("GPU_TEMP", 61), idle, "process_cpu_seconds_total 1\n")
    assert read(5, line("GPU_TEMP", 61), idle, "process_cpu_seconds_total 2\n") == []
    moved = read(30, line("GPU_TEMP", 62), idle)
    assert values(moved) == {"n001/gpu0": {"temperature_c": 62}, "n001/gpu1": {"temperature_c": 30}}
    assert read(150) == []
    with pytest.raises(UnavailableError, match="nothing new for 125 s"):
        read(155)
    assert times(read(160, line("GPU_TEMP", 63), idle)) == {NOW + 160_000}
    trusting = exporter.source(stale_after_s=None)
    assert trusting(0) and trusting(1000)


def test_timestamps_are_carried_and_one_frozen_node_goes_quiet_alone(exporter):
    read = exporter.source()

    def page(second):
        stamp = NOW + 1000 * second - 700
        return line("GPU_TEMP", 40, stamp=stamp), line("SM_CLOCK", second, host="h2", stamp=stamp)

    assert times(read(0, *page(0))) == {NOW - 700}
    assert read(5) == []
    assert sorted(values(read(100, *page(100)))) == ["h1/gpu0", "h2/gpu0"]
    assert list(values(read(200, *page(200)))) == ["h2/gpu0"]


def test_steady_equipment_is_always_fresh(exporter):
    read = exporter.source()
    for second in (0, 1000):
        assert values(read(second, 'leak{cdu="cdu1"} 0\n')) == {"cdu1": {"leak": 0}}


def test_the_sticky_xid_gauge(exporter):
    read = exporter.source()

    def xids(second, code):
        gauge = [] if code is None else [line("XID_ERRORS", code, err_code=code, pod=f"p{second}")]
        return codes(read(second, line("GPU_TEMP", 40 + second), *gauge))

    assert xids(0, 31) == [("n001/gpu0", "xid.31", True)]
    assert xids(1, 31) == xids(2, 31) == []
    assert xids(3, 79) == [("n001/gpu0", "xid.79", False)]
    exporter.status = 500
    with pytest.raises(UnavailableError):
        read(4)
    exporter.status = 200
    assert xids(5, 79) == []
    assert xids(6, None) == [("n001/gpu0", "gpu.reset", False)]
    assert xids(7, 79) == [("n001/gpu0", "xid.79", False)]


def test_a_gpu_that_left_the_page_and_returns_without_its_gauge_has_been_reset(exporter):
    read = exporter.source()
    read(0, line("GPU_TEMP", 40), line("GPU_TEMP", 40, gpu=1))
    read(1, line("GPU_TEMP", 41), line("GPU_TEMP", 41, gpu=1), line("XID_ERRORS", 79, gpu=1))
    assert codes(read(2, line("GPU_TEMP", 42))) == []
    back = read(3, line("GPU_TEMP", 43), line("GPU_TEMP", 43, gpu=1))
    assert codes(back) == [("n001/gpu1", "gpu.reset", False)]


def test_jobs_and_inventory_are_sent_when_they_change(exporter):
    read = exporter.source()
    own = {"pod": "nvidia-dcgm-exporter-x", "namespace": "gpu-operator"}
    first = read(0, line("GPU_TEMP", 40, **own))
    (inventory,) = (item for item in first if isinstance(item, Inventory))
    assert (inventory.gpus[0].uuid, inventory.boot_id, inventory.jobs) == ("GPU-h1-0", "", None)

    def busy(degrees):
        return (
            line("GPU_TEMP", degrees, **own, exported_pod="a", exported_namespace="ml"),
            line("GPU_TEMP", degrees, **own, exported_pod="b", exported_namespace="ml"),
            line("GPU_TEMP", degrees, gpu=1, hpc_job=123),
            line("GPU_TEMP", degrees, gpu=2, pod_name="old", pod_namespace="lab"),
        )

    expected = {0: ("pod:ml/a", "pod:ml/b"), 1: ("slurm:123",), 2: ("pod:lab/old",)}
    assert jobs(read(1, *busy(41))) == {"n001": expected}
    assert not [item for item in read(2, *busy(42)) if isinstance(item, Inventory)]
    assert jobs(read(3, *(line("GPU_TEMP", 43, gpu=gpu) for gpu in range(3)))) == {"n001": {}}


def test_an_index_that_moves_keeps_its_name_from_page_to_page(exporter):
    read = exporter.source()
    read(0, *(line("GPU_TEMP", 40 + gpu, gpu) for gpu in range(3)))
    items = read(5, line("GPU_TEMP", 50), line("GPU_TEMP", 52, 1, UUID="GPU-h1-2"))
    assert values(items) == {"n001/gpu0": {"temperature_c": 50}, "n001/gpu2": {"temperature_c": 52}}


def test_a_job_is_on_its_gpus_first_name(exporter):
    read = exporter.source()
    read(0, *(line("GPU_TEMP", 40, gpu) for gpu in range(3)))
    items = read(5, line("GPU_TEMP", 50), line("GPU_TEMP", 52, 1, UUID="GPU-h1-2", hpc_job=7))
    assert jobs(items) == {"n001": {2: ("slurm:7",)}}


def test_only_a_chosen_match_may_leave_gpus_out(exporter):
    exporter.page = line("GPU_TEMP", 40, exported_pod="a")
    for settings, expected in ({}, None), ({"match": ['{exported_pod="a"}']}, 1):
        (source,) = make("federate", {"federate": [{"url": exporter.url, **settings}]})
        with closing(source):
            assert values(source.read(NOW))["h1/gpu0"].get("job_gpus") == expected


def test_a_replaced_pod_and_a_second_cluster_in_a_live_source(exporter):
    read = exporter.source()
    others = [line("GPU_TEMP", 1, host="h", cluster=c, UUID=f"GPU-{c}") for c in ("eu", "us")]
    first = read(0, line("GPU_TEMP", 40, host="dcgm-exporter-a", UUID="GPU-1"), *others)
    assert sorted(values(first)) == ["dcgm-exporter-a/gpu0", "h.eu/gpu0", "h.us/gpu0"]
    later = read(5, line("GPU_TEMP", 41, host="dcgm-exporter-b", UUID="GPU-1"), *others)
    assert values(later) == {"dcgm-exporter-a/gpu0": {"temperature_c": 41}}


def test_a_shuffled_page_keeps_each_value_with_its_gpu(exporter):
    read, gpus = exporter.source(), [(host, gpu) for host in ("h1", "h2") for gpu in range(3)]
    for turn, order in enumerate([gpus, gpus, gpus, gpus[::-1], gpus[1:], gpus]):
        said = {each: 40 + turn + 7 * gpus.index(each) for each in order}
        items = read(turn, *(line("GPU_TEMP", c, gpu, host) for (host, gpu), c in said.items()))
        assert values(items) == {f"{h}/gpu{g}": {"temperature_c": c} for (h, g), c in said.items()}


def test_the_series_of_ended_pods_are_forgotten(exporter, monkeypatch):
    monkeypatch.setattr(scrape, "_SPARE_SERIES", 2)
    source = scrape.Scrape(ScrapeSettings(url=exporter.url), "n1", overrides_node=True)
    with closing(source):
        for turn in range(20):
            exporter.page = line("GPU_TEMP", 40 + turn, namespace="ml", pod=f"p{turn}")
            items = source.read(NOW + 1000 * turn)
            assert values(items) == {"n1/gpu0": {"temperature_c": 40 + turn}}
            assert jobs(items) == {"n1": {0: (f"pod:ml/p{turn}",)}}
            assert len(source._parser.series) <= 4


def test_counted_xids_in_a_live_source(exporter):
    read = exporter.source()

    def xids(second, **counts):
        series = 'DCGM_EXP_XID_ERRORS_COUNT{{gpu="0",Hostname="h1",xid="{}"}} {}\n'
        page = [series.format(code[1:], count) for code, count in counts.items()]
        items = read(second, line("GPU_TEMP", second), *page or [series.format("", 0)])
        return [code for _, code, _ in codes(items)]

    assert xids(0) == []
    assert xids(5, x62=1, x45=3) == ["xid.62", "xid.45"]
    assert xids(10, x62=1, x45=3) == xids(15) == []
    assert xids(20, x62=1) == ["xid.62"]


def test_node_exporter_on_the_agents_own_node(exporter):
    page = (
        'node_memory_numa_MemFree{node="0"} 5\nnode_memory_numa_MemFree{node="1"} 6\n'
        'node_uname_info{nodename="h1.example.org"} 1\n'
        'node_infiniband_state_id{device="mlx5_0",port="1"} 4\n'
    )
    found = values(exporter.source()(0, page))
    assert sorted(found) == ["n001", "n001/mlx5_0:1"]
    assert found["n001/mlx5_0:1"]["up"] == 1


def test_other_makes_and_a_sites_own_mapping(exporter, tmp_path):
    amd = 'amd_gpu_junction_temperature{gpu_id="2",hostname="a",job_id="77"} 66\n'
    items = exporter.source()(0, amd)
    assert values(items) == {"n001/gpu2": {"temperature_c": 66}}
    assert jobs(items) == {"n001": {2: ("slurm:77",)}}
    ascend = 'npu_chip_info_power{id="3"} 210.5\n'
    assert values(exporter.source()(0, ascend)) == {"n001/gpu3": {"power_w": 210.5}}
    (tmp_path / "acme.yaml").write_text(
        "version: 1\nlabels: {gpu: [chip]}\n"
        "metrics: {gpu: {power_w: [{name: acme_milliwatts, scale: 0.001}]}}\n"
    )
    read = exporter.source({"directory": tmp_path}, mappings=["acme.yaml"])
    page = 'acme_milliwatts{chip="1"} 300000\nacme_gpu_spin{chip="1"} 4\n'
    assert values(read(0, page)) == {"n001/gpu1": {"power_w": 300, "acme_gpu_spin": 4}}
    with pytest.raises(InputError, match=r"gone\.yaml"):
        exporter.source({"directory": tmp_path}, mappings=["gone.yaml"])


def test_errors_name_the_cure(exporter, tmp_path):
    (tmp_path / "token").write_text("abc\n")
    read = exporter.source(token_file=str(tmp_path / "token"))
    with pytest.raises(UnavailableError, match="has no samples; give the address"):
        read(0, "<html><a href='/metrics'>Metrics</a></html>")
    assert exporter.requests[0].headers["authorization"] == "Bearer abc"
    exporter.status = 401
    with pytest.raises(UnavailableError, match="token_file"):
        read(0)
    with pytest.raises(UnavailableError, match="cannot reach"):
        exporter.source(url=f"http://127.0.0.1:{free_ports(1)[0]}")(0)
    with pytest.raises(InputError, match=r"--scrape\.url: not an HTTP address"):
        make("scrape", {}, flags=Flags(scrape=("h:9400",)))


@pytest.mark.parametrize(
    ("file", "gpus", "hottest"),
    [
        ("dcgm/scrape-aicr.prom", 8, 30),
        ("dcgm/scrape-kops.prom", 1, 31),
        ("dcgm/scrape-upcloud.prom", 1, 32),
        ("dcgm/scrape-viettel.prom", 2, 32),
    ],
)
def test_recorded_pages(exporter, recordings, file, gpus, hottest):
    found = values(exporter.source()(0, (recordings / file).read_text()))
    assert len(found) == gpus
    assert max(metrics.get("temperature_c", 0) for metrics in found.values()) == hottest


def test_every_shipped_counter_is_one_that_we_know():
    text = (Path(__file__).parents[2] / "deploy/dcgm-counters.csv").read_text()
    lines = [each.lstrip("#") for each in text.splitlines() if each.lstrip("#").startswith("DCGM_")]
    metrics = set()
    for name, kind, _ in csv.reader(lines, skipinitialspace=True):
        if kind == "label":
            assert aliases().label(name), name
        elif not is_needed(name, aliases()):
            metrics.add(aliases().metrics(name)[0].metric)
    assert {"clock_event_reasons", "ecc_uncorrected_total", "row_remap_failed"} <= metrics
    for field in set(DcgmiSettings().fields) - {230}:
        assert aliases().metrics(f"field_{field}")[0].metric in metrics


def test_federation_from_a_real_prometheus(exporter, tmp_path):
    program = require(shutil.which("prometheus"), "Prometheus")
    (port,) = free_ports(1)

    def publish(degrees, *more):
        hosts = (line("GPU_TEMP", degrees, gpu, f"h{n}") for n in range(20) for gpu in range(2))
        pod = line("POWER_USAGE", 500, host="h3", pod="train-0", namespace="ml")
        exporter.page = "".join([*hosts, pod, *more, "unrelated_total 1\n"])

    publish(50)
    (tmp_path / "prometheus.yml").write_text(
        f"""
        global: {{scrape_interval: 200ms, external_labels: {{cluster: test}}}}
        scrape_configs:
          - job_name: gpus
            static_configs:
              - targets: ["{exporter.url.removeprefix("http://")}"]
                labels: {{pod: dcgm-exporter-abc, namespace: monitoring}}
        """
    )
    command = [program, f"--web.listen-address=127.0.0.1:{port}"]
    command += ["--config.file=prometheus.yml", "--storage.tsdb.path=data"]
    server = subprocess.Popen(command, cwd=tmp_path, stderr=subprocess.DEVNULL)
    agent = {"federate": [{"url": f"http://127.0.0.1:{port}"}]}
    (source,) = make("federate", agent)
    heard = []

    def read():
        try:
            heard.extend(items := source.read(now_ms() + 10_000))
        except UnavailableError:
            return []
        return items

    try:
        first = eventually(read)
        assert len(values(first)) == 40
        assert values(first)["h3/gpu0"] == {"temperature_c": 50, "power_w": 500}
        assert max(times(first)) <= now_ms()
        assert jobs(first) == {"h3": {0: ("pod:ml/train-0",)}}
        publish(51, line("XID_ERRORS", 79, host="h7"))
        eventually(lambda: codes(read()))
        for _ in range(2):
            eventually(read)
        assert codes(heard) == [("h7/gpu0", "xid.79", False)]
        stamps = [ms for item in heard if "h5/gpu0" in values([item]) for ms in times([item])]
        assert len(stamps) == len(set(stamps)) >= 4
        (wrong,) = make("federate", {"federate": [{**agent["federate"][0], "match": ["{oops"]}]})
        with closing(wrong), pytest.raises(UnavailableError, match=r"400: .*parse error"):
            wrong.read(NOW)
    finally:
        source.close()
        server.terminate()
        server.wait()


# Like the real one, it knows nothing of a reader: it flushes only because it has a terminal.
DCGMI = """
import os, sys, time
assert sys.argv[3:] == ["dmon", "-e", "150,240,230", "-d", "50"], sys.argv
open(sys.argv[1], "a").write(f"{os.getpid()}\\n")
for turn in range(int(sys.argv[2])):
    print("#Entity   TMPTR   PVIOL   XIDER\\nID   C")
    print(f"GPU 0     {40 + turn}    2000000000   {79 * (turn > 1)}")
    print("GPU 1     N/A    9223372036854775794   N/A\\nGPU-I 7   1   1   1")
    time.sleep(0.05)
if sys.argv[2] == "0":
    sys.exit("Error: Unable to connect to host engine.")
time.sleep(60)
"""


def dcgmi(tmp_path, rounds, **more):
    command = (sys.executable, "-E", "-c", DCGMI, str(tmp_path / "pids"), str(rounds))
    settings = DcgmiSettings(command=command, fields=(150, 240, 230), interval_s=0.05)
    return closing(Dcgmi(settings, "n001", **more))


def test_following_dcgmi_through_a_stall(tmp_path):
    with dcgmi(tmp_path, 4, patience_s=2) as source:
        heard, began_ms = [], now_ms()

        def stalled():
            try:
                heard.extend(source.read(now_ms()))
            except UnavailableError as error:
                return heard and str(error)

        assert "printed no row" in eventually(stalled)
        assert values(heard) == {
            "n001/gpu0": {"temperature_c": 43, "power_cap_s_total": 2, "field_230": 79}
        }
        assert codes(heard) == [("n001/gpu0", "xid.79", False)]
        assert began_ms <= min(times(heard)) < max(times(heard)) <= now_ms()
        assert values(source.read(now_ms()))
    pids = (tmp_path / "pids").read_text().split()
    assert len(pids) >= 2
    assert not any(Path("/proc", pid).exists() for pid in pids)


def test_dcgmi_that_fails_or_is_missing(tmp_path):
    with dcgmi(tmp_path, 0) as source, pytest.raises(UnavailableError, match="Unable to connect"):
        source.read(NOW)
    (source,) = make("dcgmi", {"dcgmi": {"command": [str(tmp_path / "dcgmi")]}})
    with pytest.raises(AbsentError):
        source.read(NOW)
