"""backtest, bundle, watchlist, train and the runbooks, on a real service and on recordings."""

import json
import re
import zipfile

import pytest

from rackwatch.core import frames
from rackwatch.core.kinds import KINDS
from rackwatch.core.records import Allocation, Event, Gpu, Inventory
from rackwatch.core.times import now_ms
from rackwatch.traces import export
from tests.support.serving import Serving, eventually, run_rackwatch
from tests.support.stores import DAY, HOUR, block, incident

AT_MS = now_ms() - 180_000
LINE = "NVRM: Xid (PCI:0000:19:00): 48, pid=1, An uncorrectable double bit error (DBE)"
COUNTERS = ["ecc_uncorrected_total", "row_remaps_uncorrected_total"]


def inventory(time_ms, serial):
    gpus = (Gpu(0, "0000:19:00", f"GPU-{serial}", serial, "H100"), Gpu(1, "0000:3b:00"))
    return Inventory(time_ms, "n1", gpus, driver="570.86", jobs={0: ("secret-project",)})


def items(at_ms):
    return [
        inventory(at_ms - 2 * DAY, "1650001"),
        Inventory(
            at_ms - 5000,
            "n1",
            allocations=(Allocation("slurm:7", at_ms, (0,), user="secret-user"),),
        ),
        block(COUNTERS, [("n1/gpu0", at_ms - 1000, 0, 1), ("n1/gpu0", at_ms + 1000, 1, 2)]),
        Event(at_ms, "n1/0000:19:00", "xid.48", LINE),
    ]


def output_of(*arguments):
    result = run_rackwatch(*arguments)
    assert result.returncode == 0, result.stderr
    return result.stdout


@pytest.fixture(scope="module")
def service(tmp_path_factory):
    folder = tmp_path_factory.mktemp("service")
    (folder / "site.yaml").write_text("history: {interval_s: 2}")
    with Serving(folder, "--config", folder / "site.yaml") as service:
        # Evidence is kept from around an incident's opening, and that is now.
        service.send(*items(now_ms() - 180_000))
        service.settle()
        yield service


def check_bundle(path):
    with zipfile.ZipFile(path) as bundle:
        files = {name: bundle.read(name).decode(errors="replace") for name in bundle.namelist()}
    assert sorted(files) == ["bundle.json", "kernel.log", "summary.txt", "trace.rwt"]
    assert files["kernel.log"].endswith(f" n1/gpu0 {LINE}\n")
    assert files["kernel.log"].count("\n") == 1
    for fact in ("serial: 1650001", "uuid: GPU-1650001", "driver: 570.86", "events: xid.48"):
        assert fact in files["summary.txt"]
    gpu = json.loads(files["bundle.json"])["gpus"][0]
    assert gpu["counters"]["row_remaps_uncorrected_total"] == {"first": 1, "last": 2}
    assert "secret" not in files["bundle.json"] + files["summary.txt"]
    with zipfile.ZipFile(path) as bundle:
        records = frames.Decoder().decode(frames.cut(bundle.read("trace.rwt"))).records
    assert "secret" not in repr(records)


def test_a_bundle_from_recordings_names_the_card_that_failed(tmp_path):
    trace, bundle = tmp_path / "t.rwt", tmp_path / "case.zip"
    export.write([*items(AT_MS), inventory(AT_MS + HOUR, "replacement")], trace)
    [found] = json.loads(output_of("replay", "--json", trace))["incidents"]
    output_of("bundle", found["id"], trace, "-o", bundle)
    check_bundle(bundle)
    wrong = run_rackwatch("bundle", "nothing", trace, "-o", tmp_path / "no.zip")
    assert (wrong.returncode, sorted(tmp_path.iterdir())) == (2, [bundle, trace])


def test_a_bundle_from_a_service(service, tmp_path):
    [found] = eventually(lambda: service.get("incidents", kind="gpu.memory_failing")["items"])
    output_of("bundle", found["id"], "--url", service.url, "-o", tmp_path / "case.zip")
    check_bundle(tmp_path / "case.zip")


def test_a_backtest_through_the_service_knows_older_inventory(service, tmp_path):
    (tmp_path / "new.yaml").write_text("rules: {gpu.xid: {mode: off}, gpu.ecc: {mode: shadow}}")
    said = output_of(
        "backtest", "--url", service.url, "--since", "3h", "--config", tmp_path / "new.yaml"
    )
    assert re.search(r"GONE .* critical  gpu.memory_failing  n1/gpu0\n", said)
    assert re.search(r"Drains +1 +0 +-1\n", said)
    assert "Incidents: 0 new, 1 gone, 0 changed, 0 unchanged." in said


def test_every_kind_of_incident_has_a_runbook_where_it_links(service):
    page = service.http.get(f"/{incident().runbook}").text
    runbooks = dict(re.findall(r"^## (\S+)\n\n((?:- .*\n)+)", page, re.MULTILINE))
    assert runbooks.keys() == {*KINDS, "site"}
    for text in runbooks.values():
        assert re.findall(r"\*\*(\w+):", text) == ["Means", "Check", "Do", "Clears"]


def test_the_watch_list_and_training_while_serving_and_after(service):
    service.send(Event(AT_MS, "n2/gpu0", "xid.63"), block(COUNTERS, [("n2/gpu0", AT_MS, 0, 0)]))
    service.send(block(COUNTERS, [(f"n3/gpu{i}", AT_MS, 0, 0) for i in range(4)]))
    [item] = eventually(lambda: service.get("watchlist")["items"])  # n1/gpu0 is past watching.
    assert (item["device"], item["rank"]) == ("n2/gpu0", 1)
    assert "Too few faults" in output_of("train", "--url", service.url)
    assert "hardware Xids in 14 days: 1" in output_of("watchlist", "--url", service.url)
    assert service.stop() == 0
    stopped = ("--data-dir", service.data_dir, "--json")
    assert json.loads(output_of("watchlist", *stopped))["items"][0]["device"] == "n2/gpu0"
    assert json.loads(output_of("train", *stopped))["model"] is None
    assert json.loads(output_of("backtest", *stopped, "--since", "2h"))["baseline"]["drains"] == 1
