import json

import pytest

from rackwatch.core.errors import InputError
from rackwatch.core.records import Gpu
from rackwatch.traces.readers import labelled, prometheus
from tests.traces.text_reading import Reading

TEMP = "DCGM_FI_DEV_GPU_TEMP"
GPU = 'gpu="0",Hostname="n1"'
T0 = 1_700_000_000


def read(*lines, **hints):
    return Reading(prometheus, "\n".join(lines) + "\n", **hints)


def reply(*series, indent=None):
    result = [
        {"metric": labels, "values": [[T0 + second, str(value)] for second, value in points]}
        for labels, points in series
    ]
    data = {"resultType": "matrix", "result": result}
    return json.dumps({"status": "success", "data": data}, indent=indent)


@pytest.mark.parametrize(
    ("series", "device", "metric"),
    [
        (f"{TEMP}{{{GPU}}}", "n1/gpu0", "temperature_c"),
        (f'{TEMP}_CELSIUS{{gpu="0",hostname="n1",instance="a:1"}}', "n1/gpu0", "temperature_c"),
        (f'{TEMP}{{gpu="0",instance="n1:9400"}}', "n1/gpu0", "temperature_c"),
        (f'{TEMP}{{gpu="0",instance="a:1",exported_instance="n1:9"}}', "n1/gpu0", "temperature_c"),
        (f'{TEMP}{{gpu="0",Hostname="dcgm-exporter-x",node="n1"}}', "n1/gpu0", "temperature_c"),
        (f'{TEMP}{{pci_bus_id="00000000:3B:00.0"}}', "node/0000:3b:00", "temperature_c"),
        (f'{TEMP}{{{GPU},note="a}} \\" 5",}}', "n1/gpu0", "temperature_c"),
        (f'{TEMP}{{{GPU},nvlink="3"}}', "n1/gpu0", f"{TEMP}{{nvlink=3}}"),
        (f'odd{{{GPU},job="j",side="l"}}', "n1/gpu0", "odd{side=l}"),
        ('node_load1{instance="n1:9100"}', "n1", "node_load1"),
        ('container_input{id="3"}', "node", "container_input{id=3}"),
        ('amd_gpu_clock{gpu_id="2",clock_type="system"}', "node/gpu2", "sm_clock_mhz"),
        ('gpu_clock{gpu_id="2",clock_type="soc"}', "node/gpu2", "gpu_clock{clock_type=soc}"),
        ('gpu_power_usage{gpu_id="1",gpu_partition_id="1"}', "node/gpu1", "gpu_power_usage"),
        ('npu_chip_info_power{id="7"}', "node/gpu7", "power_w"),
        ('power_w{node="n1",gpu="3",rack="r1"}', "n1/gpu3", "power_w"),
        ('flow_lpm{rack="r1",cdu="c1",instance="x:1"}', "r1", "flow_lpm"),
        ('flow_lpm{cdu="c1"}', "c1", "flow_lpm"),
        ('speed_pct{cdu="c1",pump="2"}', "c1/pump2", "speed_pct"),
    ],
)
def test_series_find_their_device_and_metric(series, device, metric):
    assert read(f"{series} 41").values == {(device, metric): [41]}


def test_scrapes_back_to_back_while_pods_change_and_share_a_gpu():
    def scrape(*pods):
        names = (TEMP, "DCGM_FI_DEV_POWER_USAGE")
        return [f'{name}{{{GPU},pod="{pod}"}} 50' for name in names for pod in pods]

    points = read(*scrape("a"), *scrape("b", "c"), *scrape("c"), interval_s=10).points
    expected = [(0, 50), (10_000, 50), (20_000, 50)]
    assert points == {("n1/gpu0", "temperature_c"): expected, ("n1/gpu0", "power_w"): expected}


@pytest.mark.parametrize("stamp", [f"{T0}500", f"{T0}.5", f'{T0}.5 # {{id="x"}} 1'])
def test_timestamps_also_date_the_samples_that_have_none(stamp):
    points = read("go_threads 9", f"{TEMP}{{{GPU}}} 41 {stamp}", "# EOF").points
    assert points == {
        ("n1", "go_threads"): [(T0 * 1000 + 500, 9)],
        ("n1/gpu0", "temperature_c"): [(T0 * 1000 + 500, 41)],
    }


def test_noise_and_dates_around_scrapes():
    meter = "100  900    0  900    0     0   200k      0 --:--:-- --:--:-- --:--:--  219k"
    reading = read(
        "$ curl localhost:9400/metrics",
        "Tue Nov 14 22:13:20 UTC 2023",
        f"{meter}{TEMP}{{{GPU}}} 41",
        "# 2023-11-14T22:13:25Z",
        f'{TEMP}{{gpu="0",...}} 42',
        f'{TEMP}{{gpu="0",Host',
    )
    assert reading.points == {("n1/gpu0", "temperature_c"): [(T0 * 1e3, 41), (T0 * 1e3 + 5e3, 42)]}
    assert reading.warnings == ["line 6: skipped, as the sample is damaged or cut short"]


def test_a_cut_timestamp_does_not_date_a_sample():
    reading = Reading(prometheus, f"{TEMP}{{{GPU}}} 41 {T0}000\n{TEMP}{{{GPU}}} 42 17000")
    assert reading.values == {("n1/gpu0", "temperature_c"): [41]}
    assert "cut short" in reading.warnings[0]


def test_blank_markers_are_missing_but_a_long_count_is_not():
    name = f"DCGM_FI_DEV_POWER_VIOLATION{{{GPU}}}"
    values = (2147483634, 2**47 + 2, 9223372036854775794, "NaN", 2 * 10**14)
    reading = read(*(f"{name} {value}" for value in values))
    assert reading.values == {("n1/gpu0", "power_cap_s_total"): [200_000]}


def test_mig_instances_are_one_gpu():
    reading = read(*(f'{TEMP}{{{GPU},UUID="GPU-a",GPU_I_ID="{i}"}} 41' for i in range(7)))
    assert reading.values == {("n1/gpu0", "temperature_c"): [41], ("n1/gpu0", "mig_instances"): [7]}


def test_the_lesser_of_two_names_keeps_its_own():
    reading = read('gpu_edge_temperature{gpu_id="0"} 30', 'gpu_junction_temperature{gpu_id="0"} 40')
    assert reading.values == {
        ("node/gpu0", "temperature_c"): [40],
        ("node/gpu0", "gpu_edge_temperature"): [30],
    }


def test_inventory_follows_a_card_swap_and_joins_series_with_no_index():
    reading = read(
        f'{TEMP}{{gpu="1",Hostname="n1",UUID="GPU-a",pci_bus_id="00000000:3B:00.0"}} 41 {T0}',
        f'errors{{gpu_uuid="GPU-a",Hostname="n1",nvlink="2"}} 3 {T0}',
        f'{TEMP}{{gpu="1",Hostname="n1",UUID="GPU-b"}} 42 {T0 + 60}',
        node="x",
        rack="r1",
    )
    assert reading.values["x/gpu1", "errors{nvlink=2}"] == [3]
    assert [(each.time_ms // 1000, each.rack, each.gpus) for each in reading.inventories] == [
        (T0, "r1", (Gpu(1, "0000:3b:00", "GPU-a"),)),
        (T0 + 60, "r1", (Gpu(1, "0000:3b:00", "GPU-b"),)),
    ]


def test_the_node_hint_never_merges_two_hosts():
    reading = read(*(f'{TEMP}{{gpu="0",Hostname="{host}"}} 41' for host in "ab"), node="x")
    assert [device["id"] for device in reading.report.devices] == ["a/gpu0", "b/gpu0"]


def test_an_xid_gauge_that_appears_later_is_not_sticky():
    xid = {"__name__": "DCGM_FI_DEV_XID_ERRORS"}
    reading = read(
        reply(
            ({"__name__": TEMP, "gpu": "0"}, [(0, 40), (30, 40), (60, 40)]),
            (xid | {"gpu": "0", "err_code": "79"}, [(30, 79), (60, 79)]),
            (xid | {"gpu": "1", "err_code": "31"}, [(0, 31), (30, 31)]),
        )
    )
    assert [(e.time_ms // 1000 - T0, e.device, e.code, e.details) for e in reading.events] == [
        (0, "node/gpu1", "xid.31", {"sticky": "true"}),
        (30, "node/gpu0", "xid.79", {}),
    ]


@pytest.mark.parametrize("batch_samples", [4, 2**18])
@pytest.mark.parametrize(("between", "reset_s"), [([(s, 0) for s in (300, 330)], 300), ([], 420)])
def test_a_gauge_that_is_zeroed_or_left_out_ends_its_xid(
    monkeypatch, batch_samples, between, reset_s
):
    monkeypatch.setattr(labelled, "BATCH_SAMPLES", batch_samples)
    monkeypatch.setattr(labelled, "_FENCE_SAMPLES", 2)
    raised = [(s, 79) for s in (60, 90, 180, 270)]  # A few missed scrapes are no reset.
    reading = read(
        reply(
            ({"__name__": TEMP, "gpu": "0"}, [(s, 40) for s in range(0, 700, 30)]),
            ({"__name__": "DCGM_FI_DEV_XID_ERRORS", "gpu": "0"}, [*raised, *between, (660, 79)]),
        )
    )
    told = [(e.time_ms // 1000 - T0, e.code) for e in reading.events]
    assert told == [(60, "xid.79"), (reset_s, "gpu.reset"), (660, "xid.79")]


@pytest.mark.parametrize("indent", [None, 2])
def test_a_large_reply_comes_out_in_whole_rows(monkeypatch, indent):
    monkeypatch.setattr(labelled, "BATCH_SAMPLES", 600)
    monkeypatch.setattr(prometheus, "_PIECE_CHARACTERS", 1001)
    points = [(second, second % 90) for second in range(700)]
    names = ("temperature_c", "power_w")
    series = [({"__name__": name, "gpu": gpu}, points) for name in names for gpu in "01"]
    reading = read(reply(*series, indent=indent))
    assert len(reading.blocks) > 2
    assert sum(map(len, reading.blocks)) == 1400
    assert list(reading.values.values()) == [[value for _, value in points]] * 4


def test_an_instant_query_with_no_name_asks_for_one():
    result = [{"metric": {"gpu": "0"}, "value": [T0, "41"]}]
    text = json.dumps({"status": "success", "data": {"resultType": "vector", "result": result}})
    with pytest.raises(InputError, match="--column value="):
        read(text)
    assert read(text, renames={"value": TEMP}).values == {("node/gpu0", "temperature_c"): [41]}


def test_a_reply_cut_short_keeps_its_whole_series():
    text = reply(*(({"__name__": TEMP, "gpu": gpu}, [(0, 41)]) for gpu in "01"))
    reading = Reading(prometheus, text[:-12])
    assert reading.values == {("node/gpu0", "temperature_c"): [41]}
    assert "cut short in series 2" in reading.warnings[0]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('{"status":"error","errorType":"bad_data","error":"too many points"}', "too many points"),
        (reply(), "matched no series"),
        (reply(({"__name__": TEMP}, [(0, "hot")])), "series 1: expected"),
        (reply(({"__name__": TEMP}, [(10**15, 1)])), "not seconds"),
        (reply(({"__name__": TEMP}, [(0, 1)])).replace("}, ", "} "), "damaged"),
        ('{gpu="0"} 41', "--column value="),
        ("# HELP a_b c", "no samples"),
    ],
)
def test_bad_input_names_its_cause(text, cause):
    with pytest.raises(InputError, match=cause):
        read(text)


def test_a_grafana_export_is_not_claimed():
    header = f'"Time","{TEMP}{{gpu=""0""}}"'
    assert not prometheus.recognises(f"{header}\n2024-03-05 10:00:00,41\n")
    assert not prometheus.recognises(f'Series,Time,Value\n{TEMP}{{gpu="0"}},1700000000,41\n')


@pytest.mark.parametrize(
    ("name", "samples", "gpus", "hottest"),
    [
        ("dcgm/scrape-kops.prom", 46, 1, 31),
        ("dcgm/scrape-upcloud.prom", 23, 1, 32),
        ("dcgm/scrape-viettel.prom", 20, 2, 32),
        ("dcgm/scrape-aicr.prom", 30, 8, 30),
        ("other-accelerators/amd-exporter-mini.prom", 5, 1, None),
        ("other-accelerators/ascend-npu-exporter.prom", 130, 8, 0),
    ],
)
def test_recordings(recordings, name, samples, gpus, hottest):
    reading = Reading(prometheus, (recordings / name).read_text())
    temperatures = [max(v) for key, v in reading.values.items() if key[1] == "temperature_c"]
    assert (reading.report.samples, reading.report.rejected) == (samples, 0)
    assert sum(device["kind"] == "gpu" for device in reading.report.devices) == gpus
    assert max(temperatures, default=None) == hottest
    assert reading.warnings == []
