import json

import pytest

from rackwatch.core.errors import InputError
from rackwatch.core.records import Gpu
from rackwatch.traces.readers import labelled, prometheus
from tests.traces.pages import T0, Pages, gpu
from tests.traces.text_reading import Reading

XID_COUNT, XID_TOTAL = "DCGM_EXP_XID_ERRORS_COUNT", "DCGM_EXP_XID_ERRORS_TOTAL"
REASON_COUNT = "DCGM_EXP_CLOCK_EVENTS_COUNT"


@pytest.fixture(params=[4, 2**18], ids=["small batches", "one batch"])
def batches(request, monkeypatch):
    monkeypatch.setattr(labelled, "BATCH_SAMPLES", request.param)
    monkeypatch.setattr(labelled, "_FENCE_SAMPLES", 2)


def smi(name, value, uuid="bb", /, **labels):
    return f"nvidia_smi_{name}", {"uuid": uuid, "instance": "n1:9835", **labels}, value


def test_nvidia_gpu_exporters_units_and_identity():
    info = {"name": "NVIDIA H200", "vbios_version": "96.00", "serial": "[N/A]", "index": 3}
    page = [
        smi("clocks_current_sm_clock_hz", 1.98e9),
        smi("gpu_info", 1, pci_bus_id="00000000:83:00.0", driver_version="590.48", **info),
        smi("memory_used_bytes", 2**30),
        smi("utilization_gpu_ratio", 0.5),
    ]
    reading = Pages(lambda _: page, 1).read
    for metric, value in {
        "sm_clock_mhz": 1980,
        "memory_used_mib": 1024,
        "utilization_pct": 50,
    }.items():
        assert reading.values["n1/gpu3", metric] == [pytest.approx(value)]
    [inventory] = reading.inventories
    assert inventory.gpus == (Gpu(3, "0000:83:00", "GPU-bb", "", "NVIDIA H200", "96.00"),)
    assert inventory.driver == "590.48"


def test_an_old_release_gives_the_index_as_a_value():
    page = [smi("fan_speed_ratio", 0.5, "aa"), smi("index", 1, "aa"), smi("index", 0, "bb")]
    assert Pages(lambda _: page, 1).read.values["n1/gpu1", "fan_speed_pct"] == [50]


@pytest.mark.parametrize("word", ["event", "throttle"])
def test_flags_make_the_mask_unless_it_is_given(word):
    def page(step):
        flags = {"hw_slowdown": 1, "hw_thermal_slowdown": 1, "gpu_idle": 0, "supported": 511}
        flags |= {"active": 4} if step else {}
        return [smi(f"clocks_{word}_reasons_{name}", value) for name, value in flags.items()]

    assert Pages(page, 2).read.values["n1/gpu0", "clock_event_reasons"] == [0x48, 4]


def slowdown(counts):
    def page(step):
        reason = {"clock_event": "hw_thermal"} if counts[step] else {}
        return [gpu(0), gpu(0, name=REASON_COUNT, value=counts[step], **reason)]

    return Pages(page, len(counts))


@pytest.mark.usefixtures("batches")
@pytest.mark.parametrize(
    ("counts", "in_force"),
    [
        ([0, *[1] * 10, 0, 0], 1),
        ([0, *range(1, 9), 8, 8, *range(7, -1, -1)], 8),
        ([0, *range(1, 11), *[10] * 5, *range(9, -1, -1)], 15),
        ([10] * 6, 6),
    ],
)
def test_a_windowed_count_shows_a_reason_for_as_long_as_it_lasted(counts, in_force):
    masks = slowdown(counts).read.values["n1/gpu0", "clock_event_reasons"]
    assert masks == [0x40] * in_force + [0] * (len(masks) - in_force)


def test_only_a_lasting_counted_slowdown_is_an_incident():
    assert slowdown([0, *[1] * 10, 0]).incidents == []
    [(kind, target, _)] = slowdown([0, *range(1, 11)]).incidents
    assert (kind.startswith("gpu.thermal"), target) == (True, "n1/gpu0")


@pytest.mark.usefixtures("batches")
def test_counts_show_what_the_gauge_hides_and_nothing_twice():
    def page(step):
        yield gpu(0)
        yield gpu(0, name="DCGM_FI_DEV_XID_ERRORS", value=45 * (step >= 3))
        for name in (XID_COUNT, XID_TOTAL):
            for code in (62, 45) if step >= 2 and (step < 12 or name == XID_TOTAL) else ():
                yield gpu(0, name=name, value=1, xid=code, pod=f"p{step // 4}")

    assert sorted(Pages(page).events) == [(60, "n1/gpu0", "xid.45"), (60, "n1/gpu0", "xid.62")]


@pytest.mark.usefixtures("batches")
def test_a_total_is_old_at_first_sight_and_starts_again_with_its_exporter():
    totals = [2, 2, 5, 1, *[None] * 6, 1]

    def page(step):
        yield smi("temperature_gpu", 50)
        if totals[step]:
            yield smi("xid_errors_total", totals[step], xid=79)

    told = [(e.time_ms // 1000 - T0, e.count, e.details) for e in Pages(page, 11).read.events]
    assert told == [(0, 2, {"sticky": "true"}), (60, 3, {}), (90, 1, {}), (300, 1, {})]


def test_an_xid_in_the_window_is_news_even_in_one_scrape():
    page = [
        gpu(0, name="DCGM_FI_DEV_XID_ERRORS", value=79),
        gpu(0, name=XID_COUNT, value=1, xid=79),
    ]
    assert Pages(lambda _: page, 1).incidents == [("gpu.lost", "n1/gpu0", "critical")]


def exported(values, seconds):
    metric = {"__name__": "DCGM_FI_DEV_GPU_TEMP", "gpu": "0", "note": 'a "}'}
    times = [1000 * (T0 + second) for second in seconds]
    return json.dumps({"metric": metric, "values": values, "timestamps": times}) + "\n"


def test_victoriametrics_export_in_pieces_with_gaps_and_damage():
    lines = exported([None, 43], [60, 90]), exported([1], [1, 2]), exported([41, 42.5], [0, 30])
    reading = Reading(prometheus, "".join(lines) + lines[0][:-20])
    assert reading.values == {("node/gpu0", "temperature_c"): [41, 42.5, 43]}
    assert reading.warnings[0].startswith("line 2 and later ones: skipped")


def test_an_export_that_a_script_has_rewritten():
    entry = json.loads(exported([41], [0])) | {"timestamps": [T0]}
    reading = Reading(prometheus, json.dumps(dict(reversed(entry.items()))))
    assert reading.points == {("node/gpu0", "temperature_c"): [(T0 * 1000, 41)]}


def test_an_export_that_was_indented_names_the_cure():
    with pytest.raises(InputError, match="jq -c"):
        Reading(prometheus, json.dumps(json.loads(exported([41], [0])), indent=2))


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        (15, [("gpu.lost", "node", "critical")]),
        (9, [("telemetry.fault", "node", "warning")]),
        (0, []),
    ],
)
def test_the_exit_status_of_an_exporter_s_nvidia_smi(code, expected):
    pages = Pages(lambda step: [("nvidia_smi_command_exit_code", {}, code * (step > 5))])
    assert pages.incidents == expected


def test_a_gpu_that_goes_after_mig_was_turned_on_is_not_lost():
    def page(step):
        yield gpu(0)
        if step < 10:
            yield from (gpu(1), gpu(1, name="DCGM_FI_DEV_MIG_MODE", value=int(step > 7)))

    assert [(kind, severity) for kind, _, severity in Pages(page).incidents] == [
        ("telemetry.fault", "warning")
    ]
