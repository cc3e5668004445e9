import pytest

from rackwatch.traces.readers import delimited
from tests.traces.pages import T0, Pages, gpu
from tests.traces.text_reading import Reading

FORMS = pytest.mark.parametrize("form", ["text", "json"])


def devices(reading):
    return sorted({device for device, _ in reading.values})


def temperatures(reading):
    pairs = reading.values.items()
    return {device: set(values) for (device, metric), values in pairs if metric == "temperature_c"}


def loss_and_repair(step):
    """Each card's temperature is its name. 41 is lost, and then 49 takes its place."""
    return enumerate(
        [43, 41, 42, 40] if step < 5 else [43, 42, 40] if step < 15 else [43, 49, 42, 40]
    )


KEPT = {"n1/gpu0": {43}, "n1/gpu1": {41, 49}, "n1/gpu2": {42}, "n1/gpu3": {40}}


@FORMS
def test_series_keep_their_names_through_a_loss_and_a_repair(form):
    recording = Pages(lambda s: [gpu(i, c, value=c) for i, c in loss_and_repair(s)], form=form)
    assert temperatures(recording.read) == KEPT
    assert recording.incidents == [("gpu.lost", "n1/gpu1", "critical")]


@pytest.mark.parametrize("order", [list, reversed, lambda rows: sorted(rows, key=lambda r: r[1])])
@pytest.mark.parametrize(
    ("column", "name"),
    [
        ("uuid", "GPU-{}".format),
        ("pci.bus_id", lambda card: f"0000:{41 if card == 49 else card}:00.0"),
    ],
)
def test_so_do_tables_in_any_order(order, column, name):
    rows = [(T0 + step, i, c) for step in range(20) for i, c in loss_and_repair(step)]
    lines = [f"{second},n1,{index},{name(card)},{card}\n" for second, index, card in order(rows)]
    text = f"timestamp,node,index,{column},temperature_c\n" + "".join(lines)
    assert temperatures(Reading(delimited, text)) == KEPT


def test_a_name_that_gpus_share_tells_nothing_and_an_index_that_they_share_neither():
    assert devices(Pages(lambda _: [gpu(i, "0000") for i in (0, 1)]).read) == ["n1/gpu0", "n1/gpu1"]
    assert devices(Pages(lambda _: [gpu(0, card) for card in "ab"]).read) == ["n1/gpu0", "n1/gpu1"]
    halves = [gpu(1), gpu(1, name="power_w", UUID="", pci_bus_id="0000:3b:00.0")]
    assert devices(Pages(lambda _: halves).read) == ["n1/gpu1"]


def test_firmware_comes_from_labels_and_columns():
    [series] = Pages(lambda _: [gpu(0, DCGM_FI_DEV_VBIOS_VERSION="96.00.74")]).read.inventories
    text = f"timestamp,index,vbios_version,temperature.gpu\n{T0},0,96.00.74,40\n"
    [table] = Reading(delimited, text).inventories
    assert series.gpus[0].firmware == table.gpus[0].firmware == "96.00.74"


@FORMS
@pytest.mark.parametrize(
    "labels",
    [
        lambda n: {"Hostname": f"nvidia-dcgm-exporter-{n}"},
        lambda n: {"Hostname": f"gpu-metrics-{n}", "pod": f"gpu-metrics-{n}"},
        lambda n: {"Hostname": f"0123456789a{n}"},
        lambda n: {"Hostname": "", "instance": f"10.0.0.{n}:9400", "pod": f"an-exporter-{n}"},
    ],
)
def test_a_replaced_pod_is_no_new_node(labels, form):
    recording = Pages(lambda step: [gpu(i, **labels(step // 10)) for i in (0, 1)], form=form)
    assert len(devices(recording.read)) == 2
    assert recording.incidents == []


def test_a_card_that_moves_joins_no_nodes():
    def page(step):
        cards = {"a": (0, 1), "b": (2, 3)} if step < 10 else {"c": (0, 4), "b": (2, 3)}
        for pod, own in cards.items():
            yield from (gpu(i, c, Hostname=f"dcgm-exporter-{pod}") for i, c in enumerate(own))

    assert len(devices(Pages(page).read)) == 6


def test_only_host_names_that_collide_are_qualified():
    page = [
        gpu(0, "a", cluster="eu"),
        gpu(0, "b", cluster="us"),
        gpu(0, "c", Hostname="N2", cluster="eu"),
    ]
    expected = ["N2/gpu0", "n1.eu/gpu0", "n1.us/gpu0"]
    assert devices(Pages(lambda _: page).read) == expected
    rows = "".join(f"{T0},{each['cluster']},{each['Hostname']},0,40\n" for _, each, _ in page)
    assert devices(Reading(delimited, "time,cluster,node,gpu,temperature_c\n" + rows)) == expected
    assert devices(Pages(lambda step: [gpu(0, cluster=step // 10)]).read) == ["n1/gpu0"]


def test_the_memory_of_slices_adds_up_once_each():
    used = [(1, "a", 300), (1, "b", 300), (2, "c", 90)]
    page = [gpu(0, name="DCGM_FI_DEV_FB_USED", value=v, GPU_I_ID=i, pod=pod) for i, pod, v in used]
    expected = {("n1/gpu0", "memory_used_mib"): [390], ("n1/gpu0", "mig_instances"): [2]}
    assert Pages(lambda _: page, 1).read.values == expected


UNLISTED = [("telemetry.fault", "n1/gpu1", "warning")]
LOST = [("gpu.lost", "n1/gpu1", "critical")]


def test_a_gpu_may_be_without_slices_for_a_while():
    def page(back):
        return lambda s: [gpu(i, GPU_I_ID=1) for i in (0, 1) if not (i and 5 <= s < back)]

    assert Pages(page(15)).incidents == UNLISTED
    assert LOST[0] in Pages(page(99), steps=45).incidents


def without_gpu1(pods, form="json", label="exported_pod", gone=(1,)):
    def page(step):
        return [gpu(i, **{label: p}) for i, p in enumerate(pods) if step < 5 or i not in gone]

    return Pages(page, form=form).incidents


def test_a_series_that_ends_with_its_job_in_a_filtered_query_is_no_lost_gpu():
    assert without_gpu1("abc") == without_gpu1("123", label="hpc_job") == UNLISTED
    assert without_gpu1("abc", "text") == UNLISTED
    assert {severity for *_, severity in without_gpu1("abb", gone=(1, 2))} == {"warning"}


def test_a_gpu_is_lost_if_its_job_goes_on_or_nothing_was_filtered():
    assert without_gpu1("abb") == LOST
    assert without_gpu1(["a", "b", ""]) == LOST
    assert without_gpu1("abc", "text", "pod") == LOST


def test_a_clusters_name_has_no_case():
    page = [gpu(0, cluster="EU"), gpu(1, cluster="eu")]
    assert devices(Pages(lambda _: page).read) == ["n1/gpu0", "n1/gpu1"]
